"""Public hosts are only worked out here. Nothing is sent to them."""

import pytest

from paceline.batch import Options
from paceline.batch.destinations import Destinations
from paceline.errors import InputError
from paceline.sandbox import Sandbox

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
LOCAL = "http://127.0.0.1:8000"


@pytest.fixture
def keys(monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GROQ", "GEMINI", "AZURE_OPENAI", "MY"):
        monkeypatch.setenv(f"{name}_API_KEY", f"{name.lower()}-secret\n")


def find(path=CHAT, base_url=None, **options):
    return Destinations(Options(base_url=base_url, **options)).find(path)


def credentials(destination):
    return {name: value for name, value in destination.headers.items() if "secret" in value}


@pytest.mark.parametrize(
    ("base_url", "path", "url"),
    [
        (LOCAL, CHAT, LOCAL + CHAT),
        (f"{LOCAL}/v1/", CHAT, LOCAL + CHAT),
        (f"{LOCAL}/v1", MESSAGES, LOCAL + MESSAGES),
        (LOCAL, "/chat/completions", LOCAL + CHAT),
        (f"{LOCAL}/team", CHAT, f"{LOCAL}/team{CHAT}"),
        (f"{LOCAL}/team/v1", CHAT, f"{LOCAL}/team{CHAT}"),
        (f"{LOCAL}/v1", "/v2/chat", f"{LOCAL}/v2/chat"),
        (f"{LOCAL}/openai/deployments/d?v=1", CHAT, f"{LOCAL}/openai/deployments/d/chat/completions?v=1"),
        (None, CHAT, f"https://api.openai.com{CHAT}"),
        (None, MESSAGES, f"https://api.anthropic.com{MESSAGES}"),
        ("Groq", CHAT, f"https://api.groq.com/openai{CHAT}"),
        ("https://api.groq.com", CHAT, f"https://api.groq.com/openai{CHAT}"),
        ("gemini", CHAT, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        ("https://mine.openai.azure.com", CHAT, f"https://mine.openai.azure.com/openai{CHAT}"),
    ],
)
def test_the_base_url_may_be_written_in_any_usual_way(keys, base_url, path, url):
    assert find(path, base_url).url == url


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, {"authorization": "Bearer openai-secret"}),
        ({"path": MESSAGES}, {"x-api-key": "anthropic-secret"}),
        ({"base_url": "https://api.groq.com/openai/v1"}, {"authorization": "Bearer groq-secret"}),
        ({"base_url": "gemini"}, {"authorization": "Bearer gemini-secret"}),
        ({"base_url": LOCAL}, {}),
        ({"base_url": LOCAL, "path": MESSAGES}, {}),
        ({"base_url": "https://api.openai.com.example"}, {}),
        ({"base_url": LOCAL, "provider": "groq"}, {"authorization": "Bearer groq-secret"}),
        ({"base_url": LOCAL, "key_env": "MY_API_KEY", "path": MESSAGES}, {"x-api-key": "my-secret"}),
    ],
)
def test_a_key_goes_only_to_its_own_host_or_one_it_was_paired_with(keys, options, sent):
    assert credentials(find(**options)) == sent


def test_a_profile_names_the_provider_unless_an_address_is_given(keys, monkeypatch):
    assert find(profile="groq-free").host == "api.groq.com"
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    assert find(profile="groq-free").url == LOCAL + CHAT


def test_a_base_url_variable_pairs_its_key_with_that_server_alone(keys, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{LOCAL}/v1")
    assert credentials(find()) == credentials(find(base_url=LOCAL)) == {"authorization": "Bearer openai-secret"}
    assert credentials(find(base_url="http://127.0.0.1:8001")) == {}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"base_url": "http://api.openai.com"}, "https"),
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": ""}, "must look like"),
        ({"base_url": "http://me:secret@localhost"}, "login"),
        ({"provider": "nobody"}, "Choose from"),
        ({"key_env": "sk-secret"}, "name of an environment variable"),
        ({"headers": {"a": "secret\nb: c"}}, "one line"),
    ],
)
def test_mistakes_are_named_without_quoting_a_secret(keys, options, why):
    with pytest.raises(InputError, match=why) as error:
        find(**options)
    assert "secret" not in str(error.value)


def test_neither_a_redirect_nor_a_row_moves_a_key_and_the_output_never_holds_it(job, keys):
    with Sandbox() as elsewhere:
        job.sandbox.reply_next(307, {"location": elsewhere.url + CHAT}, "You sent my-secret")
        assert job.write(job.rows(1)).run(key_env="MY_API_KEY").errors == {"http_307": 1}
        with pytest.raises(InputError, match="cannot choose the host"):
            job.write([job.row("a") | {"url": elsewhere.url + CHAT}]).run(key_env="MY_API_KEY")
        assert not elsewhere.requests
    assert job.sandbox.requests[0].headers["authorization"] == "Bearer my-secret"
    assert "secret" not in job.output.read_text()


def test_anthropic_rows_carry_its_version():
    assert find(MESSAGES, LOCAL).headers["anthropic-version"] == "2023-06-01"
