import subprocess
import sys

import pytest
from cyclopts import App

from paceline.cli.saving_options import NO_SAVINGS, SavingOptions
from paceline.errors import InputError
from paceline.savings import Question, Savings, Target
from paceline.savings.rules import parse_routes, parse_targets


@pytest.mark.parametrize(
    ("rule", "question", "model"),
    [
        ("small under 500 tokens", ("big", 499, ""), "small"),
        ("small under 500 tokens", ("big", 500, ""), None),
        ("  Long  OVER 1.5k ", ("big", 1501, ""), "Long"),
        ("long over 100,000 tokens", ("big", 1501, ""), None),
        ("small if Easy", ("big", 1, "EASY"), "small"),
        ("small if easy", ("big", 1, ""), None),
        ("a/b:free under 9 if easy for big", ("big", 1, "easy"), "a/b:free"),
        ("small under 9 for big", ("other", 1, ""), None),
    ],
)
def test_a_rule_names_its_model_when_all_its_conditions_hold(rule, question, model):
    assert parse_routes(rule)[0](Question(*question, {})) == model


def test_a_spill_over_in_words():
    assert parse_targets(["small", "llama for big at https://h/v1 with $MY_KEY within 30rpm and 6k tokens/min"]) == [
        Target("small"),
        Target("llama", "https://h/v1", "MY_KEY", ("30rpm", "6k tokens/min"), "big"),
    ]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"cache": "yes"}, "true, false or 'all'"),
        ({"merge": 1}, "true or false"),
        ({"trim": True}, "whole number"),
        ({"trim": 0}, "whole number"),
        ({"cache-age": "1 day"}, "number of seconds"),
        ({"spill_after": float("nan")}, "number of seconds"),
        ({"route": "small"}, "small under 500 tokens"),
        ({"route": {"small": 500}}, "Cannot read the route"),
        ({"spill": "a, b"}, "llama at groq"),
        ({"spill": "a at groq within lots"}, "Cannot read the limit"),
        ({"cash": True}, "no saving called 'cash'"),
    ],
)
def test_a_bad_setting_says_what_to_write(table, complaint):
    with pytest.raises(InputError, match=complaint):
        Savings.from_table(table)


@pytest.mark.parametrize("text", ["llama at groq with gsk_abc123", "llama with gsk_abc123"])
def test_a_key_written_by_mistake_is_not_repeated(text):
    with pytest.raises(InputError) as caught:
        Savings(spill=text)
    assert "abc123" not in str(caught.value)


def test_flags_add_to_what_a_file_set():
    def command(*, saving: SavingOptions = NO_SAVINGS):
        return saving.savings(Savings(merge=True, trim=9))

    flags = ["--cache-all", "--trim", "80", "--spill", "a", "--spill", "b", "--spill-after", "0"]
    expected = Savings(cache="all", merge=True, trim=80, spill=["a", "b"], spill_after=0)
    assert App(default_command=command)(flags, result_action="return_value") == expected


def test_with_every_switch_off_the_pacer_is_used_as_it_is_and_no_switch_is_loaded():
    program = """
import sys, types
from paceline.savings import Savings, with_savings
pacer = types.SimpleNamespace(send=object())
assert with_savings(pacer, Savings()) is pacer.send
assert not {"paceline.savings.chain", "sqlite3", "asyncio", "genai_prices"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
