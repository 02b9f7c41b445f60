import pytest

from paceline.errors import InputError
from paceline.gateway.config import Config, UpstreamConfig, overridden, read_config
from paceline.gateway.server import Gateway

HELLO = [{"role": "user", "content": "hello"}]
OWN = {"authorization": "Bearer own"}
ONE = '[upstreams.one]\nurl = "http://127.0.0.1:1"\n'
VERSION_1 = """version = 1
port = 9000  # a comment

[upstreams.groq]
key_env = "KEY"
limits = ["20 requests/min"]
models = "llama-*"

[callers.chat]
token_env = "TOKEN"

[savings]
cache = true
"""


def test_prefix_then_model_then_default_each_with_its_own_key(provider, start, monkeypatch):
    monkeypatch.setenv("KEY", "stored")
    main, keyed, local = provider(), provider(), provider()
    door = start(f"""
        upstreams.main = {{ url = "{main.url}/v1", default = true }}
        upstreams.keyed = {{ url = "{keyed.url}", key_env = "KEY", key_header = "Api-Key", models = ["big-*"] }}
        upstreams.local = {{ url = "{local.url}", models = ["llama"] }}
    """)
    for prefix, model in [("", "other"), ("", "big-1"), ("", "llama"), ("/local", "big-1")]:
        assert door.call(f"{prefix}/v1/chat/completions", {"model": model, "messages": HELLO}, OWN).status == 200

    def keys(sandbox):
        return [(seen.headers.get("authorization"), seen.headers.get("api-key")) for seen in sandbox.requests]

    assert keys(main) == [("Bearer own", None)]
    assert keys(keyed) == [(None, "stored")]
    assert keys(local) == [(None, None), ("Bearer own", None)]


def test_a_model_that_is_named_in_the_path_is_routed_too(sandbox, front):
    sandbox.reply_next(200, {}, {})
    door = front(sandbox, more='models = ["gemini-*"]')
    assert door.call("/v1beta/models/gemini-flash:generateContent", {"contents": "hello"}).status == 200


def test_a_call_that_spends_no_quota_is_routed_by_its_model_too(sandbox, front):
    sandbox.reply_next(200, {}, {})
    door = front(sandbox, more='models = ["small"]')
    assert door.call("/v1/messages/count_tokens", headers={"anthropic-version": "2023-06-01"}).status == 200


def test_a_call_that_no_upstream_takes_is_told_the_prefixes(sandbox, front):
    answer = front(sandbox, more='models = ["big"]').call()
    assert answer.status == 404 and "/main/" in answer.json["error"]["message"]


@pytest.mark.parametrize(
    ("target", "url"),
    [
        ("/openai/v1/models", "https://api.openai.com/v1/models"),
        ("/openai/models?a=1", "https://api.openai.com/v1/models?a=1"),
        ("/openai/v1?a=1", "https://api.openai.com/v1?a=1"),
        ("/openai/v1x/v1", "https://api.openai.com/v1/v1x/v1"),
        ("/anthropic/v1/messages", "https://api.anthropic.com/v1/messages"),
        ("/groq/v1/models", "https://api.groq.com/openai/v1/models"),
        ("/groq/openai/v1/models", "https://api.groq.com/openai/v1/models"),
    ],
)
def test_with_no_file_known_providers_have_prefixes(target, url):
    headers = dict(OWN)
    assert Gateway(overridden(Config(), (), None, 1)).routes.choose(target, headers, b"")[1] == url
    assert headers == OWN


def test_a_named_upstream_takes_paths_that_look_like_another_providers_prefix():
    config = overridden(Config(upstreams={"default": UpstreamConfig("https://api.groq.com")}), (), None, 1)
    assert Gateway(config).routes.choose("/openai/v1/models", {}, b"")[1] == "https://api.groq.com/openai/v1/models"


@pytest.mark.parametrize("saved", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")])
def test_version_1_opens_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "gateway.toml").write_bytes(saved.encode())
    config = read_config(path)
    assert (config.port, config.savings.cache, config.callers["chat"].token_env) == (9000, True, "TOKEN")
    assert config.upstreams == {"groq": UpstreamConfig(key_env="KEY", limits=("20 requests/min",), models=("llama-*",))}


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("port = \n", "line 1"),
        ("version = 2", "reads version 1"),
        ("prot = 1", "prot: unknown key. Did you mean port"),
        ("port = 70000", "port: "),
        ("max_wait = nan", "max_wait: "),
        ("[[upstreams]]", r"\[upstreams.NAME\]"),
        ("[upstreams]\nurl = 'x'", "upstreams.url: expected a table"),
        ("[upstreams.'a b']", "upstreams.a b: "),
        ("[upstreams.mine]", "upstreams.mine.url: "),
        ("[upstreams.mine]\nurl = 'http://me:sk-secret@host'", "upstreams.mine.url: "),
        ("[upstreams.mine]\nurl = 'http://localhost:8787/v1'", "upstreams.mine.url: .*own address"),
        ("savings = true", r"savings: .*\[savings\]"),
        ("[upstreams.metrics]", "upstreams.metrics: "),
        (ONE + "limits = ['20 a minute']", "upstreams.one.limits: "),
        (ONE + "share = 2", "upstreams.one.share: "),
        (ONE + "profile = 'nobody'", "upstreams.one.profile: "),
        (ONE + "key = 'sk-secret'", "upstreams.one.key: .* key_env"),
        (ONE + "key_env = 'sk-secret'", "upstreams.one.key_env: give the name"),
        (ONE + "key_env = 'NOT_SET_HERE'", "upstreams.one.key_env: .*NOT_SET_HERE is not set"),
        (ONE + "default = true\n[upstreams.groq]\ndefault = true", "upstreams.groq.default: "),
        ("[callers.chat]", "callers.chat.token_env: "),
        ("callers.a.token_env = 'TOKEN'\ncallers.b.token_env = 'TOKEN'", "callers.b.token_env: 'a' has the same"),
        ("[savings]\ntrim = -1", "savings: trim"),
        (f"store = 'nothing://'\n{ONE}", "store: "),
    ],
)
def test_an_error_names_the_key_and_no_secret(tmp_path, monkeypatch, toml, message):
    monkeypatch.setenv("TOKEN", "sk-secret")
    (path := tmp_path / "gateway.toml").write_text(toml)
    with pytest.raises(InputError, match=message) as caught:
        Gateway(read_config(path))
    assert "sk-secret" not in str(caught.value)
