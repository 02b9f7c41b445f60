import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from paceline.cli import main
from paceline.providers.model import Usage
from paceline.savings.shelf import Answer, Shelf, open_shelf

FOREVER = 1e10


def answer(key, body=b"{}", age=0):
    return Answer(key, "application/json", body, Usage(3, 4), time.time() - age)


def filled(path, *answers, megabytes=100):
    shelf = Shelf(path)
    for each in answers:
        shelf.put(each, FOREVER, megabytes)
    shelf.flush()
    return shelf


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "cache.sqlite"


def test_an_answer_is_there_at_once_and_for_the_next_process(path):
    kept, shelf = answer(b"k"), Shelf(path)
    shelf.put(kept, FOREVER, 1)
    assert shelf.get(b"k", 60) == kept
    shelf.flush()
    assert Shelf(path).get(b"k", 60) == kept
    assert {each.stat().st_mode & 0o077 for each in (path.parent, *path.parent.iterdir())} == {0}


def test_programs_that_end_at_once_side_by_side_lose_no_answer():
    program = """
import sys, time
from paceline.savings.shelf import *
for n in range(200): open_shelf().put(Answer(f"{sys.argv[1]}{n}".encode(), "", b"{}", Usage(), time.time()), 60, 9)
"""
    programs = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "abc"]
    assert [each.wait() for each in programs] == [0, 0, 0]
    assert open_shelf().contents().answers == 600


def test_an_old_answer_is_a_miss_and_is_swept_once_it_expires(path):
    shelf = filled(path, answer(b"old", age=100))
    assert shelf.get(b"old", 200)
    assert not shelf.get(b"old", 50)
    for each in (answer(b"expired", age=100), answer(b"new")):
        shelf.put(each, 50, 1)
        shelf.flush()
    with closing(sqlite3.connect(path)) as db:
        assert {key for (key,) in db.execute("SELECT key FROM answers")} == {b"old", b"new"}


def test_the_oldest_answers_make_room(path):
    shelf = filled(path, *(answer(b"%d" % n, os.urandom(10_000)) for n in range(300)), megabytes=1)
    assert shelf.contents().bytes <= 1_000_000
    assert not shelf.get(b"0", 60)
    assert all(shelf.get(b"%d" % n, 60) for n in range(240, 300))


@pytest.mark.parametrize("seed", range(12))
def test_damage_is_a_miss_and_never_a_wrong_answer(tmp_path, path, seed):
    chance = random.Random(seed)
    answers = [answer(b"%d" % n, chance.randbytes(300)) for n in range(50)]
    filled(tmp_path / "whole.sqlite", *answers)._disconnect()
    data = bytearray((tmp_path / "whole.sqlite").read_bytes())
    for _ in range(40):
        data[chance.randrange(len(data))] = chance.randrange(256)
    path.parent.mkdir()
    path.write_bytes(data[: len(data) // 2] if seed % 4 == 0 else data)
    shelf = Shelf(path)
    assert all(shelf.get(each.key, 60) in (None, each) for each in answers)


def test_a_file_that_is_no_database_is_replaced(path):
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 100)
    filled(path, answer(b"k"))
    assert Shelf(path).get(b"k", 60)


def test_a_folder_that_cannot_be_written_is_warned_of_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    shelf = filled(tmp_path / "file" / "cache.sqlite", answer(b"a"))
    shelf.put(answer(b"b"), 60, 1)
    shelf.flush()
    assert not shelf.get(b"a", 60)
    assert len(caplog.messages) == 1


def test_the_sample_of_format_1_opens(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("cache-1.sqlite"), tmp_path))
    found = Shelf(path).get(b"sample", FOREVER)
    assert (found.body, found.usage) == (b'{"answer":42}', Usage(3, 4))


def test_a_newer_format_is_refused_and_left_alone(capsys, caplog):
    path = open_shelf().path
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    assert not filled(path, answer(b"k")).get(b"k", 60)
    assert "newer Paceline" in caplog.text
    assert main(["cache"]) == 2
    assert "newer Paceline" in capsys.readouterr().err
    assert path.read_bytes() == before


def test_the_command_shows_and_clears_the_cache_under_a_running_program(capsys):
    assert main(["cache"]) == 0
    assert "is empty" in capsys.readouterr().out
    running = filled(open_shelf().path, answer(b"a", b"secret-answer"), answer(b"b"))
    main(["cache", "--json"])
    assert json.loads(capsys.readouterr().out)["answers"] == 2
    main(["cache", "--clear"])
    assert "Cleared 2 answers" in capsys.readouterr().out
    assert not running.get(b"a", 60)
