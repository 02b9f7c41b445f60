import os
import sys
import tempfile
from pathlib import Path

import pytest
from stores.records import Tally, add

from paceline.errors import InputError, StoreError
from paceline.stores import open_store, state_folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A machine on which nothing is named, with a home and a temporary folder of its own."""
    monkeypatch.delenv("PACELINE_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "home"


@pytest.fixture
def temporary(home, tmp_path):
    """The fallback's path, on a machine where nobody, not even root, can make a folder in the home."""
    home.touch()
    return tmp_path / "tmp" / f"paceline-{os.geteuid()}"


def test_memory_is_one_store_for_the_process():
    store = open_store("memory", Tally)
    assert not store.shared
    assert open_store(" Memory\n", Tally) is open_store(":memory:", Tally) is store


def test_every_spelling_of_a_file_is_the_same_store(home, monkeypatch):
    store = open_store(home / "a.db", Tally)
    monkeypatch.chdir(home)
    for spelling in ("a.db", "./a.db", "~/a.db", "sqlite://a.db", f"sqlite://{home}/a.db", f"SQLite:///{home}/a.db"):
        assert open_store(spelling, Tally) is store


def test_the_environment_names_the_store_for_a_program_that_names_none(tmp_path, monkeypatch):
    assert state_folder() == Path(os.environ["PACELINE_HOME"])
    assert open_store(None, Tally).path == state_folder() / "ledger.sqlite"
    monkeypatch.setenv("PACELINE_STORE", str(tmp_path / "named.db"))
    assert open_store(None, Tally).path == tmp_path / "named.db"
    assert not open_store("memory", Tally).shared


@pytest.mark.parametrize(
    "where",
    [
        *("", "redis", "sqlite://", "localhost:6379", "redis:/host", "redis//host", "redis://", ".", 6379),
        *("postgres://user:s3cret@host/db", "user:s3cret@host:6379", ":s3cret@host", "redis://:s3cret"),
        *(
            "redis://:s3cret@host/one",
            "redis://:s3cret/x@host",
            "redis://user:1#s3cret@host",
            "redis://u:1?s3cret@host",
        ),
        *("redis://:s3cret@host?socket_timeout=soon", "redis://:s3cret@host?colour=red", "unix://:a/s3cret@/run/redis"),
    ],
)
def test_anything_else_is_refused_without_repeating_a_password(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as caught:
        open_store(where, Tally)
    assert "s3cret" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_redis_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "paceline.stores.redis", None)
    with pytest.raises(InputError, match=r"paceline\[redis\]"):
        open_store("redis://127.0.0.1:1", Tally)


def test_the_default_is_in_the_home_folder(home):
    assert open_store(None, Tally).path.is_relative_to(home)
    assert state_folder().stat().st_mode & 0o777 == 0o700


def test_with_no_writable_home_the_default_is_a_private_temporary_folder(temporary):
    assert open_store(None, Tally).path == temporary / "ledger.sqlite"
    assert state_folder() == temporary
    assert temporary.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("flaw", ["open to others", "a link", "another user's"])
def test_a_temporary_folder_that_is_not_private_is_not_used(temporary, flaw, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("paceline.stores.places._open", {})
    if flaw == "open to others":
        temporary.mkdir()
        temporary.chmod(0o777)
    elif flaw == "a link":
        (tmp_path / "elsewhere").mkdir(mode=0o700)
        temporary.symlink_to(tmp_path / "elsewhere")
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert not open_store(None, Tally).shared
    assert [add(open_store(None, Tally), "a") for _ in range(2)] == [1, 2]
    assert [(record.name, "in memory" in record.message) for record in caplog.records] == [("paceline", True)]
    assert not list(tmp_path.rglob("*.sqlite"))


def test_a_damaged_default_is_not_swapped_for_an_empty_one(home):
    (state_folder() / "ledger.sqlite").write_text("not a database" * 100)
    with pytest.raises(StoreError, match="damaged"):
        open_store(None, Tally)


def test_a_named_place_that_cannot_be_used_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PACELINE_HOME", str(tmp_path / "file" / "state"))
    for where in (None, tmp_path / "file" / "a.db"):
        with pytest.raises(StoreError, match=r"file/.* cannot be opened"):
            open_store(where, Tally)
