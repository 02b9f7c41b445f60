from xml.etree import ElementTree

import pytest

JOB = ["--jobs", "30", "--tokens", "500"]


@pytest.mark.parametrize("command", ["plan", "simulate"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["grok-free", *JOB], "Did you mean groq-free"),
        (["gemini-free", *JOB], "Google AI Studio"),
        (JOB, "Name a profile"),
        (["groq-free"], "tokens"),
        (["groq-free", "--jobs", "0", "--tokens", "5"], "`jobs` must be a whole number from 1"),
        (["groq-free", "--jobs", "5", "--tokens", "-5"], "`tokens` must be a whole number from 1"),
        (["groq-free", *JOB, "--cache-hit-rate", "50"], "from 0 to 1"),
        (["groq-free", *JOB, "--cache-hit-rate", "nan"], "from 0 to 1"),
        (["--limit", "0 requests/min", *JOB], "whole amount"),
        (["groq-free", *JOB, "--plot", "plot.gif"], ".png or .svg"),
    ],
)
def test_bad_input_names_its_cause(cli, command, arguments, cause):
    code, text = cli(command, *arguments)
    assert code == 2
    assert cause in text


@pytest.mark.parametrize("command", ["plan", "simulate"])
def test_a_count_is_written_as_in_a_limit_and_is_never_rounded(cli, command):
    def run(jobs, tokens):
        return cli(command, "--profile", "anthropic-start", "--jobs", jobs, "--tokens", tokens)

    assert run("1,200", "1.5k") == (0, run(1200, 1500)[1])
    assert "Write a whole number" in run(2.5, 1500)[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--limit", "5rpm for big"], "a model that these calls do not name"),
        (["groq-free", "--chars-per-token", "2"], "--chars-per-token is for"),
        (["groq-free", "--now"], "starts unspent"),
    ],
)
def test_an_option_that_cannot_apply_is_not_passed_over(cli, arguments, words):
    assert words in cli("plan", *JOB, *arguments)[1]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "holds no requests"), ('{"model": "m", "input": "a"}\n{"model": ', "line 2")]
)
def test_a_broken_file_names_its_cause(cli, tmp_path, content, cause):
    (file := tmp_path / "in.jsonl").write_text(content)
    code, text = cli("plan", "groq-free", "--file", file)
    assert code == 2
    assert cause in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["simulate", "groq-free", *JOB], "Calls wasted"),
        (["simulate", "groq-free", *JOB, "--mechanism", "both"], "Sliding against bucket"),
        (["simulate", "--study"], "call 11: tpd"),
        (["plan", "groq-free", *JOB, "--concurrency", "2", "--latency", "1"], "200,000 tokens/day"),
        (["plan", "groq-free", "cohere-trial", *JOB], "cohere-trial"),
    ],
)
def test_each_plot_is_drawn(cli, tmp_path, arguments, words):
    assert cli(*arguments, "--plot", tmp_path / "plot.svg")[0] == 0
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert words in (tmp_path / "plot.svg").read_text()


def test_the_ending_chooses_the_format(cli, tmp_path):
    cli("plan", "--limit", "5rpm", *JOB, "--plot", tmp_path / "plot.PNG")
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")
