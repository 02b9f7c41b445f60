import io
import json
import random
import resource
import signal
import subprocess
from collections import Counter

import pytest
from rich.console import Console

from paceline.batch import Progress, Summary
from paceline.cli import main
from paceline.cli.run_report import Display


def test_a_dry_run_prints_the_plan_and_touches_nothing(job, capsys):
    assert main(job.write(job.rows(30)).arguments("--dry-run", "--limit", "10 requests/min")) == 0
    plan = capsys.readouterr().out
    assert "30 to send" in plan
    assert "10 requests/min" in plan
    assert not job.sent()
    assert not job.output.exists()


def test_the_plan_starts_from_what_earlier_runs_learned(job, capsys):
    job.sandbox.set_limits(["10 requests/min"])
    main(job.write(job.rows(2)).arguments())
    capsys.readouterr()
    main(job.write(job.rows(40)).arguments("--dry-run", "--json"))
    said = json.loads(capsys.readouterr().out)
    assert (said["resumed"], said["plan"]["calls"], said["plan"]["tightest"]) == (2, 38, "10 requests/min")


def test_a_large_job_is_forecast_from_a_sample(job, capsys, monkeypatch):
    monkeypatch.setattr("paceline.cli.run.SAMPLE", 100)
    job.write(job.row(f"r{number}", "word " * (80 if number % 2 else 800)) for number in range(1000))
    main(job.arguments("--dry-run", "--json"))
    plan = json.loads(capsys.readouterr().out)["plan"]
    assert (plan["calls"], plan["input_tokens"]) == (1000, pytest.approx(550_000, rel=0.1))


def test_a_missing_key_is_named_and_does_not_stand_in_the_way_of_a_plan(job, capsys, monkeypatch):
    monkeypatch.setattr("paceline.batch.job.AiohttpWire", None)  # so that nothing can be sent
    arguments = job.write(job.rows(1)).arguments()[:-1]
    assert main([*arguments, "mistral", "--dry-run"]) == 0
    assert "$MISTRAL_API_KEY, which is not set" in capsys.readouterr().out
    assert main([*arguments, "mistral"]) == 2
    assert "set $MISTRAL_API_KEY" in capsys.readouterr().err
    assert not job.output.exists()


def test_refusals_are_counted_and_not_listed(job, capsys, caplog):
    job.sandbox.reply_next(429, {"retry-after-ms": "10"})
    assert main(job.write(job.rows(1)).arguments()) == 0
    assert "Refusals    1" in capsys.readouterr().out
    assert not caplog.records


def test_the_exit_code_says_how_it_ended(job, capsys):
    job.write(job.rows(4))
    job.sandbox.reply_next(401)
    assert main(job.arguments("--concurrency", "1")) == 3
    assert main(job.arguments("--limit", "2 requests/day")) == 75
    assert "resets at" in capsys.readouterr().err
    job.sandbox.reply_next(400)
    assert main(job.arguments()) == 1
    capsys.readouterr()
    assert main(job.arguments("--retry-failed", "--json")) == 0
    assert json.loads(capsys.readouterr().out)["succeeded"] == 4
    assert main(job.arguments("--concurrency", "0")) == 2


def test_it_reads_a_pipe_and_outlives_the_reader_of_its_reports(job):
    rows = job.write(job.rows(3)).input.read_text()
    job.input = "-"
    job.sandbox.reply_next(400)
    with job.start("--json", stdin=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(rows)
    assert (process.returncode, len(job.results())) == (1, 3)


@pytest.mark.parametrize("output", ["/dev/stdout", "-"])
def test_standard_output_cannot_be_the_output(job, capsys, output):
    job.write(job.rows(1)).output = output
    assert main(job.arguments()) == 2
    assert "standard output" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--max-cost", "--concurrency", "--trim"])
@pytest.mark.parametrize("word", ["null", "None"])
def test_a_missing_value_does_not_lift_a_bound(job, capsys, option, word):
    assert main(job.write(job.rows(1)).arguments(option, word)) == 2
    assert option in capsys.readouterr().err
    assert not job.sent()


def test_the_summary_shows_what_a_switch_saved(job, capsys):
    job.write(job.row(name, "same", temperature=0, model="gpt-4o") for name in "abc")
    assert main(job.arguments("--cache")) == 0
    (saved,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Saved"))
    assert "2 calls" in saved


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_names_the_cap_and_the_finish(terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    display = Display(Console(file=screen, force_terminal=terminal, width=200, highlight=False))
    with display:
        display(Progress(Summary(rows=100, unsent=60), 3, 0.5, "30 requests/min", 120, stopping=False))
    assert "40/100 rows, 30.0/min, 3 in flight, held by 30 requests/min, done in 2 min" in screen.getvalue()
    assert ("\x1b" in screen.getvalue()) == terminal


def test_killed_at_random_it_repeats_only_calls_that_were_in_flight(job):
    rng, repeatable = random.Random(1), Counter()
    job.sandbox.latency = 0.005
    job.write(job.rows(400))
    for _ in range(3):
        before, moment = len(job.sent()), len(job.sent()) + rng.randrange(1, 100)
        with job.start("--concurrency", "8") as process:
            job.wait_for(lambda moment=moment: job.sandbox.stats.received >= moment)
            process.kill()
        job.wait_for(lambda: not job.sandbox.stats.in_flight)
        repeatable.update(lost := set(job.sent()[before:]) - set(job.answers()))
        assert len(lost) <= 8
    assert job.run().ok
    assert job.answers() == {f"r{number}": f"r{number}" for number in range(400)}
    assert Counter(job.sent()) == Counter(list(job.answers())) + repeatable


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_lets_calls_in_flight_land(job, how):
    job.sandbox.latency = 0.3
    with job.write(job.rows(100)).start("--concurrency", "4") as process:
        job.wait_for(lambda: job.sandbox.stats.in_flight >= 2)
        process.send_signal(how)
        said = process.communicate()[0]
    assert process.returncode == 130
    assert "Traceback" not in said
    assert 2 <= len(job.answers()) == len(job.sent()) < 100


def test_a_second_interrupt_quits(job):
    job.sandbox.latency = 60
    with job.write(job.rows(3)).start() as process:
        job.wait_for(lambda: job.sandbox.stats.in_flight)
        process.send_signal(signal.SIGINT)
        next(line for line in process.stdout if "Ctrl-C again" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=10)[0]
    assert process.returncode == 130


def test_a_full_disk_stops_it_and_no_answer_is_paid_for_twice(job):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    with job.write(job.rows(200)).start("--store", "memory", "--concurrency", "8", preexec_fn=small_disk) as process:
        said = process.communicate()[0]
    assert process.returncode == 3
    assert "Make room" in said
    assert 0 < len(job.answers()) < len(job.sent()) < 200
    assert job.run().ok
    assert len(job.answers()) == len(job.sent()) == 200


def test_it_keeps_within_the_limit_on_open_files(job):
    job.sandbox.latency = 0.05
    with job.write(job.rows(200)).start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))) as run:
        assert "200 of 200 succeeded" in run.communicate()[0]
    assert job.sandbox.stats.peak_in_flight <= 16
