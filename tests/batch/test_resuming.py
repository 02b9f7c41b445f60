import json
import random
import shutil
from pathlib import Path

import pytest

from paceline.batch import Batch, Options
from paceline.errors import InputError


def test_a_second_run_sends_only_what_was_added_or_corrected(job):
    rows = job.rows(5)
    job.write(rows).run()
    rows[1] = job.row("r1", "corrected")
    summary = job.write([job.row("new"), *rows[:4]]).run()

    assert sorted(job.sent()[5:]) == ["corrected", "new"]
    assert job.answers() == {"new": "new", "r0": "r0", "r1": "corrected", "r2": "r2", "r3": "r3"}
    assert (summary.ok, summary.resumed, summary.superseded) == (True, 3, 2)
    kept = Path(f"{job.output}.superseded")
    assert {json.loads(line)["custom_id"] for line in kept.read_text().splitlines()} == {"r1", "r4"}
    assert {path.stat().st_mode & 0o777 for path in (kept, job.output)} == {0o600}


def test_a_file_saved_again_in_another_style_is_not_paid_for_again(job):
    rows = [job.row("a", "café"), job.row("b")]
    job.write(rows).run()
    restyled = (json.dumps(row, sort_keys=True, ensure_ascii=False, separators=(",", ":")) for row in rows)
    job.input.write_text("\r\n\r\n".join(restyled), encoding="utf-8-sig")
    job.output.write_text(job.output.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    assert job.run().ok
    assert len(job.sent()) == 2


def test_a_number_written_another_way_is_no_correction(job):
    job.write(job.rows(2, temperature=1.0)).run()
    assert job.write(job.rows(2, temperature=1)).run().resumed == 2


def test_rows_whose_ids_count_lines_keep_their_answers_when_renumbered(job):
    texts = list("abcdefghijkl")
    for edited in (texts, texts[1:], ["new", "newer", *texts[1:]]):
        rows = {f"request-{number}": text for number, text in enumerate(edited)}
        job.write(job.row(*row) for row in rows.items()).run()
        assert job.answers() == rows
    assert sorted(job.sent()) == [*texts, "new", "newer"]


def test_a_request_under_a_new_id_is_a_new_sample(job):
    job.write([job.row("first", "same"), job.row("second", "same")]).run()
    job.write([job.row("first", "same"), job.row("third", "same")]).run()
    assert len(job.sent()) == 3


def test_reordering_a_schema_is_a_correction(job):
    def asking(*names):
        return job.row("a", response_format={"schema": {"properties": {name: {} for name in names}}})

    job.write([asking("reason", "verdict"), job.row("b")]).run()
    assert job.write([asking("verdict", "reason"), job.row("b")]).run().superseded == 1


@pytest.mark.parametrize("seed", range(3))
def test_bare_rows_keep_their_answers_as_lines_come_and_go(job, seed):
    rng, texts = random.Random(seed), [*"abcdefgh", "same", "same", "same"]
    job.write(map(job.body, texts)).run()
    for step in range(4):
        before = len(job.sent())
        texts.insert(rng.randrange(len(texts)), added := rng.choice(["same", f"new{step}"]))
        if step % 2:
            texts.remove("abcd"[step])
        job.write(map(job.body, texts)).run(ordered=True)
        assert job.sent()[before:] == [added]
        assert list(job.answers().items()) == [(str(line), text) for line, text in enumerate(texts, 1)]
        assert len({line["id"] for line in job.results().values()}) == len(texts)


@pytest.mark.parametrize(("cut", "resent"), [(1, 0), (2, 1), (200, 1)])
def test_a_torn_last_line_is_mended(job, cut, resent):
    job.write(job.rows(3)).run()
    job.output.write_bytes(job.output.read_bytes()[:-cut])
    job.write(job.rows(4)).run()
    assert len(job.answers()) == 4
    assert len(job.sent()) == 4 + resent


def test_a_damaged_line_is_set_aside_and_its_row_sent_again(job):
    job.write(job.rows(3)).run()
    first, second, third = job.output.read_bytes().splitlines(keepends=True)
    job.output.write_bytes(first + second[:50] + b"\0\0\n" + third)
    assert job.run().ok
    assert (len(job.answers()), len(job.sent())) == (3, 4)
    assert Path(f"{job.output}.superseded").read_bytes().startswith(second[:50])


def test_passing_failures_are_sent_again_and_invalid_rows_only_on_request(job):
    job.sandbox.reply_next(400, body={"error": {"code": "bad_thing", "message": "No."}})
    job.sandbox.reply_next(500)
    first = job.write(job.rows(3)).run(concurrency=1, retries=0)
    assert (first.failed, first.errors) == (2, {"bad_thing": 1, "http_500": 1})
    assert job.results()["r0"]["error"] == {"code": "bad_thing", "message": "No."}

    second = job.run()
    assert (job.sent()[3:], second.failed, second.succeeded, len(job.results())) == (["r1"], 1, 2, 3)
    assert job.run(retry_failed=True).ok
    assert job.sent()[4:] == ["r0"]


def test_a_job_that_failed_throughout_can_be_corrected_throughout(job):
    job.sandbox.reply_next(400, times=3)
    job.write(job.rows(3, model="typo")).run()
    assert job.write(job.rows(3)).run().ok


@pytest.mark.parametrize("other", ["other ids", "same ids", "one row in common", "bare"])
def test_the_output_of_another_job_is_refused_untouched(job, other):
    job.write(job.rows(4)).run()
    before = job.output.read_bytes()
    rows = {
        "other ids": job.rows(4, prefix="x"),
        "same ids": job.rows(4, model="other"),
        "one row in common": job.rows(1) + job.rows(3, prefix="x"),
        "bare": [job.body("hello")],
    }
    with pytest.raises(InputError, match="another job"):
        job.write(rows[other]).run()
    assert job.output.read_bytes() == before


@pytest.mark.parametrize("text", ["my notes", "my notes\nand more\n", '{"custom_id": "r0"}', '{\n "a": 1\n}\n'])
def test_a_file_that_is_no_output_is_refused_untouched(job, text):
    job.output.write_text(text)
    with pytest.raises(InputError, match="another job"):
        job.write(job.rows(1)).run()
    assert job.output.read_text() == text


def test_the_output_must_be_a_plain_file_other_than_the_input(job, tmp_path):
    job.write(job.rows(1))
    for output, why in [(job.input, "input"), (tmp_path, "plain file"), (tmp_path / "no" / "out", "Cannot write")]:
        job.output = output
        with pytest.raises(InputError, match=why):
            job.run()


def test_a_second_runner_is_refused(job):
    job.write(job.rows(1))
    first = Batch(job.input, job.output, Options(base_url=job.sandbox.url))
    with first, pytest.raises(InputError, match="Another run"):
        job.run()
    assert job.run().ok
    assert not list(job.output.parent.glob(".*"))


def test_version_1_is_resumed_and_a_newer_one_refused(job):
    shutil.copy(Path(__file__).with_name("output-v1.jsonl"), job.output)
    summary = job.write(job.rows(3)).run()
    assert (job.sent(), summary.succeeded, summary.failed) == (["r1"], 2, 1)

    job.output.write_text('{"paceline": {"version": 2}}\n')
    with pytest.raises(InputError, match="newer Paceline"):
        job.run()
