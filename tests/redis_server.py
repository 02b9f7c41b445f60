"""A real redis-server on loopback. Import the `redis_server` fixture, or use `with RedisServer(folder) as server`."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
import redis


class RedisServer:
    """Keeps nothing on disk unless told to SAVE, so `restart` brings it back empty."""

    def __init__(self, folder, *options, password=None):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(connection_pool=redis.ConnectionPool.from_url(self.url, password=password))
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--save", ""]
        self._command += [*options, *(["--requirepass", password] if password else [])]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = subprocess.Popen([str(word) for word in self._command], stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 20
        while True:
            try:
                return self.client.ping()
            except redis.ConnectionError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    raise
                time.sleep(0.005)

    def stop(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """The server accepts connections and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server
