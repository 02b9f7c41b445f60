import base64

import pytest

from paceline.errors import InputError
from paceline.gateway.config import Config
from paceline.gateway.server import Gateway

PATH = "/v1/chat/completions"
BASIC = "Basic " + base64.b64encode(b"anyone:our-token").decode()


@pytest.fixture
def guarded(sandbox, front, monkeypatch):
    monkeypatch.setenv("KEY", "stored-key")
    return front(sandbox, more='key_env = "KEY"', token="our-token")


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "gateway.example"])
def test_it_is_not_set_up_off_loopback_without_a_token(host):
    with pytest.raises(InputError, match="without a token"):
        Gateway(Config(host=host), token=" ")


@pytest.mark.parametrize("path", ["/", "/metrics", "/paceline/state", "/v1/models", "/paceline/wait/v1/models"])
def test_a_token_guards_everything_but_health(guarded, sandbox, path):
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Basic !"}, {"x-paceline-token": ""}):
        assert guarded.get(path, headers).status == 401
    assert sandbox.stats.received == 0
    assert guarded.get(path, {"authorization": BASIC}).status == guarded.get("/healthz").status == 200


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("", {"authorization": "bearer our-token"}),
        ("", {"x-api-key": "our-token", "authorization": "Bearer our-token"}),
        ("", {"api-key": "our-token"}),
        ("", {"x-goog-api-key": "our-token"}),
        ("", {"x-paceline-token": "our-token"}),
        ("?alt=sse&key=our-token", {}),
    ],
)
def test_a_token_never_goes_upstream(guarded, sandbox, front, query, headers):
    for door in (guarded, front(sandbox, token="our-token")):
        assert door.call(PATH + query, headers=headers).status == 200
    assert "our-token" not in repr(sandbox.requests)
    assert [seen.headers.get("authorization") for seen in sandbox.requests] == ["Bearer stored-key", None]


def test_a_caller_may_bring_a_key_beside_its_token(sandbox, front):
    front(sandbox, token="our-token").call(headers={"x-paceline-token": "our-token", "authorization": "Bearer own"})
    assert sandbox.requests[0].headers["authorization"] == "Bearer own"


def test_a_stored_key_goes_where_the_api_takes_it(guarded, sandbox):
    guarded.call("/v1/messages", headers={"x-api-key": "our-token", "anthropic-version": "2023-06-01"})
    assert sandbox.requests[0].headers["x-api-key"] == "stored-key"


@pytest.mark.parametrize(("path", "method"), [(PATH, "POST"), ("/v1/models", "GET")])
def test_a_stored_key_that_the_provider_quotes_is_hidden(guarded, sandbox, path, method):
    sandbox.reply_next(403, {}, [b"The key stored-", b"key is suspended."])
    answer = guarded.call(path, headers={"x-api-key": "our-token", "anthropic-version": "1"}, method=method)
    assert (answer.status, answer.body) == (403, b"The key ********** is suspended.")


def test_a_redirect_is_not_followed_and_cannot_lead_a_token_away(guarded, sandbox, provider, front):
    elsewhere = provider()
    sandbox.reply_next(307, {"location": elsewhere.url}, times=2)
    answer = guarded.call(headers={"x-api-key": "our-token"})
    assert (answer.status, answer.headers["location"]) == (307, None)
    assert front(sandbox).call().headers["location"] == elsewhere.url
    assert elsewhere.stats.received == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "localhost.example:80"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"origin": "https://site.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_sites_page_can_neither_call_nor_read(sandbox, front, headers):
    door = front(sandbox)
    assert door.call(headers=headers).status == door.get("/paceline/state", headers).status == 403
    assert sandbox.stats.received == 0


def test_its_own_names_and_a_link_to_the_page_pass(sandbox, front):
    door = front(sandbox, top='allowed_hosts = ["LLM.example:443"]')
    for headers in ({"host": "localhost:1"}, {"host": "[::1]:1"}, {"host": "llm.example"}, {"origin": door.url}):
        assert door.call(headers=headers).status == 200
    assert door.get("/", {"sec-fetch-site": "cross-site"}).status == 200


def test_a_request_cannot_choose_its_host_or_leave_the_base_path(sandbox, provider, front):
    door, other = front(sandbox), provider()
    authority = other.url.removeprefix("http://")
    assert door.call(f"{other.url}{PATH}").status == 400
    for path in ("/v1/../admin", "/main/%2e%2E/admin", "/.."):
        assert door.call(path).status == 400
    assert sandbox.stats.received == 0
    for path in (f"//{authority}{PATH}", f"/main/@{authority}{PATH}", f"/{other.url}{PATH}"):
        door.call(path, headers={"x-forwarded-host": authority})
    assert (sandbox.stats.received, other.stats.received) == (3, 0)


def test_a_malformed_request_is_not_logged(sandbox, front, caplog):
    answer = front(sandbox).call(headers={"authorization": "Bearer sk-secret" + "x" * 40_000})
    assert answer.status == 400 and "sk-secret" not in caplog.text
