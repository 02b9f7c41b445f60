import pytest
from redis_server import redis_server  # noqa: F401
from stores.records import Tally

from paceline.stores import MemoryStore, folders
from paceline.stores.redis import RedisStore
from paceline.stores.sqlite import SqliteStore


@pytest.fixture
def on_nfs(tmp_path, monkeypatch):
    """The mount table says that the test's folder is on another machine."""
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/vda / ext4 rw 0 0\nfiler:/home {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr(folders, "MOUNTS", mounts)


def opener(kind, request, tmp_path):
    if kind == "redis":
        url = request.getfixturevalue("redis_server").url
        return lambda record_type=Tally: RedisStore(url, record_type)
    if kind == "sqlite-nfs":
        request.getfixturevalue("on_nfs")
    return lambda record_type=Tally: SqliteStore(tmp_path / "state" / "ledger.sqlite", record_type)


@pytest.fixture(params=["sqlite", "sqlite-nfs", "redis"])
def connect(request, tmp_path):
    """Each call opens the same shared store afresh, as another process would."""
    return opener(request.param, request, tmp_path)


@pytest.fixture(params=["memory", "sqlite", "sqlite-nfs", "redis"])
def store(request, tmp_path):
    return MemoryStore(Tally) if request.param == "memory" else opener(request.param, request, tmp_path)()
