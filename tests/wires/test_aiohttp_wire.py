import gzip
import shutil
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from paceline.governor.exchange import Outgoing
from paceline.wires.aiohttp_wire import WIRE_ERRORS, AiohttpWire, describe, run_loop


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@asynccontextmanager
async def serving(answer=lambda request: web.Response(text="ok"), tls=None):
    seen = []

    async def handle(request):
        await request.read()
        seen.append(request)
        return answer(request)

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}", seen
    finally:
        await runner.cleanup()


async def post(url, headers=None, times=1):
    sent = []
    async with AiohttpWire() as wire:
        for _ in range(times):
            reply = await wire.send(Outgoing("POST", url, headers or {}, b"{}"), lambda: sent.append(1))
            body = await reply.read()
    assert len(sent) == times
    return reply, body


def test_adds_no_header_follows_no_redirect_and_keeps_no_cookie(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    async def main():
        redirect = {"location": "/elsewhere", "set-cookie": "a=b"}
        async with serving(lambda _: web.Response(status=307, headers=redirect)) as (url, seen):
            reply, _ = await post(f"{url}/a%2Fb?q=%20", {"x-mine": "1"}, times=2)
        assert reply.status == 307
        assert [request.raw_path for request in seen] == ["/a%2Fb?q=%20"] * 2
        assert {name.lower() for name in seen[1].headers} == {"host", "content-length", "x-mine"}

    run_loop(main())


def test_decodes_the_body_and_joins_repeated_headers():
    def answer(_):
        headers = [("Content-Encoding", "gzip"), ("X-Twice", "a"), ("X-Twice", "b")]
        return web.Response(body=gzip.compress(b"plain"), headers=headers)

    async def main():
        async with serving(answer) as (url, seen):
            reply, body = await post(url, {"accept-encoding": "br, zstd"})
        assert (body, reply.headers["x-twice"]) == (b"plain", "a, b")
        assert not {"content-encoding", "content-length"} & set(reply.headers)
        assert seen[0].headers["accept-encoding"] == "gzip, deflate"

    run_loop(main())


def test_uses_the_proxy_of_the_environment_unless_the_host_is_exempt(monkeypatch):
    async def main():
        async with serving() as (url, direct), serving() as (proxy, proxied):
            monkeypatch.setenv("HTTP_PROXY", proxy.replace("//", "//me:secret@"))
            await post(url)
            assert (len(direct), len(proxied)) == (0, 1)
            assert proxied[0].headers["proxy-authorization"].startswith("Basic ")
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            await post(url)
            assert (len(direct), len(proxied)) == (1, 1)

    run_loop(main())


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs the openssl program")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_trusts_the_certificates_that_the_environment_names(tmp_path, monkeypatch, variable):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    async def main():
        async with serving(tls=tls) as (url, _):
            with pytest.raises(WIRE_ERRORS, match="CERTIFICATE"):
                await post(url)
            monkeypatch.setenv(variable, str(tmp_path / "cert"))
            assert (await post(url))[1] == b"ok"

    run_loop(main())


def test_a_refused_connection_never_left_and_a_dropped_one_may_have():
    def drop(request):
        request.transport.abort()
        return web.Response()

    async def main():
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            with pytest.raises(WIRE_ERRORS) as refused:
                await post(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        async with serving(drop) as (url, _):
            with pytest.raises(WIRE_ERRORS) as dropped:
                await post(url)
        assert AiohttpWire().never_left(refused.value)
        assert not AiohttpWire().never_left(dropped.value)
        assert "broke" in describe(dropped.value)

    run_loop(main())
