import socket
import subprocess
import threading
import time
from contextlib import suppress
from urllib.parse import quote

import pytest
from redis_server import RedisServer, free_port
from stores.records import Fleeting, Tally, add, forking, peek

from paceline.errors import StoreError
from paceline.quota import DAY, HOUR, MINUTE, SECOND
from paceline.stores import StoreBusyError, open_store
from paceline.stores.redis import RedisStore

PASSWORD = "s3cret/@#word"


class Relay:
    """Stands between a store and Redis, and can lose the replies to swaps."""

    def __init__(self, port):
        self.port, self.losses, self.on_loss = port, 0, lambda: None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                with self.listener.accept()[0] as near, socket.create_connection(("127.0.0.1", self.port)) as far:
                    while command := near.recv(65536):
                        far.sendall(command)
                        reply = far.recv(65536)
                        if self.losses and b"EVALSHA" in command:
                            self.losses -= 1
                            self.on_loss()
                            break
                        near.sendall(reply)


@pytest.fixture
def relay(redis_server):
    relay = Relay(redis_server.port)
    with relay.listener:
        yield relay


@pytest.fixture
def connect(redis_server):
    return lambda record_type=Tally, options="": RedisStore(redis_server.url + options, record_type)


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def test_an_update_is_one_round_trip_and_a_poll_writes_nothing(connect, redis_server):
    store = connect()
    add(store, "a", "b")
    redis_server.client.config_resetstat()
    add(store, "a", "b", amount=0)
    assert [calls(redis_server, command) for command in ("evalsha", "hset", "set")] == [1, 0, 0]
    add(store, "a", "b")
    assert [calls(redis_server, command) for command in ("evalsha", "time")] == [2, 2]  # the script's own TIME


def test_a_lost_reply_applies_the_change_once(connect, relay):
    store, other = RedisStore(relay.url, Tally), connect()
    add(store, "a")
    relay.losses, relay.on_loss = 2, lambda: add(other, "a", amount=100)
    assert add(store, "a", patience=0.002) == 2
    assert peek(store, "a") == 202


def test_a_write_that_stays_in_doubt_is_not_called_busy(relay, monkeypatch):
    store = RedisStore(relay.url, Tally)
    add(store, "a")
    monkeypatch.setattr("paceline.stores.redis.DOUBT_LASTS", SECOND // 3)
    relay.losses = 1000
    with pytest.raises(StoreError, match="may have been recorded") as caught:
        add(store, "a")
    assert not isinstance(caught.value, StoreBusyError)
    relay.losses = 0
    assert peek(store, "a") == 2


def test_a_frozen_server_does_not_apply_a_write_that_was_given_up(connect, redis_server, monkeypatch):
    store = connect(options="?socket_timeout=0.2")
    add(store, "a")
    monkeypatch.setattr("paceline.stores.redis.DOUBT_LASTS", SECOND // 10)
    with redis_server.frozen():
        with pytest.raises(StoreError, match="Timeout"):
            add(store, "a")
        with pytest.raises(StoreBusyError, match="Timeout"):
            add(store, "a", patience=0.002)
    assert peek(connect(), "a") == 1


def test_a_slow_server_is_waited_for(connect, redis_server):
    store = connect(options="?socket_timeout=0.05")
    add(store, "a")
    redis_server.client.client_pause(200)
    assert add(store, "a", patience=0.002) == 2
    assert peek(store, "a") == 2


def test_an_absent_server_opens_and_is_busy():
    store = open_store(f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{free_port()}", Tally)
    for use in (lambda: add(store, "a", patience=0.1), store.read, lambda: store.delete("a")):
        with pytest.raises(StoreBusyError, match=r"Redis at redis://127\.0\.0\.1:\d+ is not available") as caught:
            use()
        assert "s3cret" not in str(caught.value)


def test_a_server_that_restarts_empty_gets_the_record_back(connect, redis_server, caplog):
    store = connect()
    add(store, "a", amount=5)
    redis_server.stop()
    with pytest.raises(StoreBusyError):
        add(store, "a", patience=0.01)
    redis_server.start()
    assert peek(store, "a") == 5
    assert connect().read() == {"a": Tally(5)}
    assert "lost records" in caplog.text


def test_the_fullest_copy_wins_whoever_is_first_after_a_restart(connect, redis_server):
    behind, ahead = connect(), connect()
    add(behind, "a")
    for _ in range(9):
        add(ahead, "a")
    redis_server.restart()
    assert [peek(each, "a") for each in (connect(), behind, ahead, behind)] == [0, 1, 10, 10]


def test_a_server_that_goes_back_to_a_snapshot_is_brought_up_to_date(connect, redis_server):
    store = connect()
    add(store, "a")
    redis_server.client.save()
    add(store, "a")
    redis_server.restart()
    assert (peek(connect(), "a"), add(store, "a")) == (1, 3)


def test_a_long_idle_copy_does_not_replace_newer_work(connect, redis_server, monkeypatch):
    idle = connect()
    for _ in range(5):
        add(idle, "a")
    redis_server.restart()
    add(connect(), "a", amount=100)
    monkeypatch.setattr("paceline.stores.copies.RECENT", 0)
    assert peek(idle, "a") == 100


def test_a_delete_after_a_restart_is_honoured(connect, redis_server):
    store = connect()
    add(store, "a", amount=5)
    redis_server.restart()
    connect().delete("a")
    assert peek(store, "a") == 0


def test_every_key_expires_and_an_expired_record_stays_gone(connect, redis_server, caplog):
    store = connect(Fleeting)
    add(store, "brief")
    store.update(("hour",), lambda records: setattr(records[0], "life", HOUR), 1)
    add(connect(), "usual")
    store.delete("deleted")
    lives = {key.decode().split(":")[2]: redis_server.client.ttl(key) * SECOND for key in redis_server.client.keys("*")}
    assert min(lives.values()) > 0
    assert HOUR - MINUTE < lives["hour"] < HOUR + MINUTE
    assert lives["usual"] > 31 * DAY
    while "brief" in store.read("brief"):
        time.sleep(0.1)
    assert peek(store, "brief") == 0
    assert not caplog.records


def test_a_change_sees_the_servers_time_however_this_clock_jumps(connect, monkeypatch):
    store, true_time = connect(), time.time_ns
    for wrong_by in (-HOUR, 3 * SECOND, 50 * DAY, 0):
        monkeypatch.setattr(time, "time_ns", lambda wrong_by=wrong_by: true_time() + wrong_by)
        skews = []
        store.update(("a",), lambda records, skews=skews: skews.append(store.skew), 1)
        assert abs(skews[0] + wrong_by) < SECOND // 2
        add(store, "a")
    assert peek(store, "a") == 4


def test_a_slow_writer_gets_its_turn_among_fast_ones(connect):
    store, stop = connect(), forking.Event()

    def hammer():
        while not stop.is_set():
            add(store, "a")

    def slowly(records):
        time.sleep(0.01)
        records[0].notes.append("slow")

    children = [forking.Process(target=hammer, daemon=True) for _ in range(2)]
    for child in children:
        child.start()
    try:
        while peek(store, "a") < 50:
            time.sleep(0.01)
        for _ in range(5):
            store.update(("a",), slowly, 5)
    finally:
        stop.set()
        for child in children:
            child.join()
    assert store.read()["a"].notes == ["slow"] * 5


@pytest.mark.parametrize(("version", "message"), [("2 anything", "newer Paceline"), ("junk", "--forget 'a'")])
def test_a_version_that_cannot_be_read_is_refused(connect, redis_server, version, message):
    store = connect()
    redis_server.client.hset("paceline:record:a", mapping={"version": version, "data": "?"})
    for use in (lambda: add(store, "a"), store.read):
        with pytest.raises(StoreError, match=message):
            use()
    store.delete("a")
    assert add(store, "a") == 1


def test_a_full_server_admits_nothing(connect, redis_server):
    store = connect()
    add(store, "a", "b")
    redis_server.client.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="more memory"):
        add(store, "a", "b")
    redis_server.client.config_set("maxmemory", 0)
    assert add(store, "a") == add(store, "b") == 2


def test_passwords(tmp_path):
    with RedisServer(tmp_path, password=PASSWORD) as server:
        address = f"127.0.0.1:{server.port}"
        assert add(open_store(f"redis://:{quote(PASSWORD, safe='')}@{address}/3", Tally), "a") == 1
        for wrong in (f"redis://:s3cret@{address}", f"redis://{address}?password=s3cret", f"redis://{address}"):
            with pytest.raises(StoreError, match="Check the user and password") as caught:
                add(open_store(wrong, Tally), "a")
            assert not isinstance(caught.value, StoreBusyError)
            assert "s3cret" not in str(caught.value)


def test_a_server_that_quotes_the_password_back_is_not_repeated(tmp_path):
    with RedisServer(tmp_path, "--rename-command", "AUTH", "") as server:
        with pytest.raises(StoreError, match="unknown command") as caught:
            add(open_store(f"redis://:s3cret@127.0.0.1:{server.port}", Tally), "a")
        assert "s3cret" not in str(caught.value)


def test_a_record_of_format_1_still_opens(connect, redis_server):
    sample = {"version": "1 7 1767225600000000000 1770681600000000000", "data": b"\x92\x07\x91\xa2hi"}
    redis_server.client.hset("paceline:record:a", mapping=sample)
    assert connect().read() == {"a": Tally(7, ["hi"])}
    assert add(connect(), "a") == 8


def test_a_user_needs_only_the_documented_rights(redis_server):
    rights = "+time +select +eval +evalsha +scan +get +set +del +hget +hmget +hset +hdel +pexpireat"
    redis_server.client.execute_command(f"ACL SETUSER fleet on >word ~paceline:* {rights}")
    store = RedisStore(f"redis://fleet:word@127.0.0.1:{redis_server.port}/1", Tally)
    add(store, "a", "b")
    store.delete("b")
    assert store.read() == {"a": Tally(1)}


def test_tls(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with RedisServer(tmp_path, *options, password="word") as server:
        url = f"rediss://:word@127.0.0.1:{port}"
        store = open_store(f"{url}?ssl_ca_certs={certificate}", Tally)
        assert [add(store, "a"), add(store, "a")] == [1, 2]
        server.restart()
        assert add(store, "a") == 3
        for untrusted in (url, f"{url}?ssl_ca_certs={tmp_path}/missing.pem"):
            with pytest.raises(StoreError, match="could not be verified") as caught:
                add(open_store(untrusted, Tally), "a")
            assert not isinstance(caught.value, StoreBusyError)


def test_a_unix_socket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")  # a socket's path has to be short
    with RedisServer(folder, "--unixsocket", folder / "s"):
        assert add(open_store(f"unix://{folder}/s", Tally), "a") == 1
        assert add(open_store(f"redis+unix://{folder}/s?db=0", Tally), "a") == 2
