import json
from pathlib import Path

import pytest
from openai import OpenAI

from paceline import InputError, Sandbox, pace, plan
from paceline.profiles_file import all_profiles, find_profile
from paceline.providers.profiles import published_profiles

SAMPLE = Path(__file__).with_name("profiles-v1.toml")


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_PROFILES", str(tmp_path / "own.toml"))
    return tmp_path / "own.toml"


def test_each_profile_has_a_source_and_limits_or_where_to_read_them():
    for profile in published_profiles().values():
        assert profile.source.startswith("https://")
        assert profile.caps or "read" in profile.note.lower()


def test_a_cell_that_is_not_published_is_neither_zero_nor_unlimited(cli):
    def cells(name):
        return json.loads(cli("profiles", name, "--json")[1])["cells"]

    assert cells("openrouter-free-credits") == {"rpm": 20, "rpd": 1000, "tpm": "not published", "tpd": "not published"}
    assert cells("groq-developer")["tpd"] == "no limit"


def test_a_mechanism_is_shown_as_documented_or_assumed(cli):
    text = cli("profiles", "OpenRouter-Free")[1]
    assert "20 requests/min sliding (assumed)" in text
    assert "50 requests/day calendar UTC (documented)" in text


def test_the_list_holds_every_profile(cli):
    assert {line.partition(" ")[0] for line in cli("profiles")[1].splitlines()} >= set(published_profiles())


@pytest.mark.parametrize("saved", [bytes, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_a_users_profiles_add_to_and_replace_the_built_in_ones(own, saved):
    own.write_bytes(saved(SAMPLE.read_bytes()))
    assert (find_profile("my-plan").date, find_profile("my-plan").metering.rule) == ("2027-01-05", "larger")
    assert plan("groq-free", jobs=3, tokens=1).seconds == 60


def test_on_live_calls_the_headers_override_a_profile(own):
    own.write_text('[outdated]\nlimits = "2 requests/hour"')
    with Sandbox(limits=["100 requests/hour bucket"]) as sandbox:
        client = pace(OpenAI(base_url=sandbox.url + "/v1", api_key="key"), profile="outdated", max_wait=30)
        answers = [client.embeddings.create(model="m", input="a") for _ in range(6)]
    assert all(answer.data for answer in answers)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[a", "not valid TOML"),
        ("version = 2", "format 2"),
        ('limits = ["1rpm"]', "outside any profile"),
        ('[a]\nlimit = ["1rpm"]', "unknown field `limit`"),
        ('[a]\nlimits = ["fast"]', "Cannot read the limit 'fast'"),
        ('[gpt-4.1]\nlimits = ["1rpm"]', "needs quotes"),
        ("[a]", "has no limits"),
        ('[a]\nlimits = "1rpm"\n[A]\nlimits = "2rpm"', "twice"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_a_broken_file_names_itself_and_the_cause(own, text, cause):
    own.write_text(text)
    with pytest.raises(InputError, match=f"own.toml.*{cause}"):
        all_profiles()
