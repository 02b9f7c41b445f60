import base64
import json

import pytest

from paceline.providers import PROVIDERS, error_body, named_account, provider_for, read_request, tokens_in

CHAT = "https://api.openai.com/v1/chat/completions"
LOCAL = "http://127.0.0.1:8080"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/"
VERTEX = "https://europe-west4-aiplatform.googleapis.com/v1/projects/shop/locations/europe-west4/publishers/"
CLAUDE = "https://api.anthropic.com/v1/messages"
TEXT = "word " * 80
IMAGE = base64.b64encode(bytes(range(256)) * 4000).decode()


def post(url=CHAT, headers=None, **body):
    return read_request("POST", url, headers or {}, json.dumps(body).encode())


def said(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize("provider", [each for each in PROVIDERS.values() if each.base_url], ids=lambda each: each.name)
def test_a_providers_base_url_is_one_of_its_hosts(provider):
    assert provider_for(provider.base_url.split("/")[2].upper() + ":443") is provider


@pytest.mark.parametrize("host", ["api.openai.com.example.org", "notapi.openai.com", "[::1]:80", ""])
def test_a_host_that_only_looks_like_a_providers_is_generic(host):
    assert provider_for(host).name == "generic"


@pytest.mark.parametrize(
    ("url", "model", "provider", "api", "group", "rule"),
    [
        (CHAT, "gpt-4o-2024-08-06", "openai", "chat", "gpt-4o", "larger"),
        ("https://eu.api.openai.com/v1/responses", "gpt-5", "openai", "responses", "gpt-5", "larger"),
        (CLAUDE + "?beta=true", "claude-opus-4-5-20251101", "anthropic", "messages", "claude-opus-4.x", "after"),
        (CLAUDE, "claude-opus-4-8", "anthropic", "messages", "claude-opus-4.x", "after"),
        (CLAUDE, "claude-sonnet-5", "anthropic", "messages", "claude-sonnet-5", "after"),
        ("https://shop.openai.azure.com/openai/deployments/big/chat/completions", "x", "azure", "chat", "big", "sum"),
        (
            "https://shop.services.ai.azure.com/anthropic/v1/messages",
            "claude-a",
            "azure",
            "messages",
            "claude-a",
            "after",
        ),
        (
            GEMINI + "gemini-2.5-flash-preview-05-20:generateContent",
            None,
            "gemini",
            "generate",
            "gemini-2.5-flash",
            "input",
        ),
        (
            GEMINI + "gemini-2.5-flash-preview-tts:generateContent",
            None,
            "gemini",
            "generate",
            "gemini-2.5-flash-preview-tts",
            "input",
        ),
        (GEMINI + "gemini-embedding-001%3AembedContent", None, "gemini", "embeddings", "gemini-embedding-001", "input"),
        (VERTEX + "anthropic/models/claude-a:streamRawPredict", None, "vertex", "messages", "claude-a", "after"),
        ("https://api.groq.com/openai/v1/chat/completions", "a/b", "groq", "chat", "a/b", "refund"),
        ("https://openrouter.ai/api/v1/chat/completions", "a/b:free", "openrouter", "chat", "free", None),
        ("https://api.cohere.com/v2/chat", "command", "cohere", "chat", "command", None),
        ("https://api.cohere.com/v2/rerank", "rerank-4", "cohere", "rerank", "rerank", None),
        ("https://api.deepseek.com/chat/completions", "deepseek", "deepseek", "chat", "deepseek", None),
        (LOCAL + "/team/v1/chat/completions/", "m", "generic", "chat", "m", None),
        (LOCAL + "/v1/messages", "m", "generic", "messages", "m", None),
        (LOCAL + "/v1beta/models/m:streamGenerateContent?alt=sse", None, "generic", "generate", "m", None),
    ],
)
def test_the_pool_and_the_rule(url, model, provider, api, group, rule):
    request = post(url, model=model)
    assert (request.provider, request.api, request.group, request.metering.rule) == (provider, api, group, rule)


def test_the_messages_api_exempts_cache_reads_at_any_host_except_on_old_models():
    assert post(LOCAL + "/v1/messages", model="m").metering.cached_exempt
    assert not post(LOCAL + "/v1/messages", model="claude-3-5-haiku-latest").metering.cached_exempt
    assert not post(LOCAL + "/v1/chat/completions", model="m").metering.cached_exempt


def test_fast_mode_has_its_own_pool():
    assert post(LOCAL + "/v1/messages", model="m", speed="fast").group == "m:fast"


@pytest.mark.parametrize(
    ("method", "url", "headers"),
    [
        ("POST", "https://api.openai.com/v1/files", {}),
        ("GET", CHAT, {}),
        ("POST", "https://api.openai.com/v1/threads/t/messages", {}),
        ("POST", GEMINI + "gemini-2.5-flash:batchGenerateContent", {}),
        ("POST", VERTEX + "anthropic/models/count-tokens:rawPredict", {}),
        ("POST", LOCAL + "/v1/messages/count_tokens", {}),
        ("GET", LOCAL + "/v1/models", {}),
        ("GET", LOCAL + "/v1/tcp_warming", {}),
        ("GET", LOCAL + "/v1/batches", {"user-agent": "AsyncOpenAI/Python 3.0"}),
        ("GET", "https://api.github.com/rate_limit", {}),
    ],
)
def test_a_call_that_spends_no_quota_passes_through(method, url, headers):
    assert read_request(method, url, headers, b'{"model": "m"}') is None


@pytest.mark.parametrize(
    ("url", "headers", "group"),
    [
        ("https://chat.example.org/channels/1/messages", {}, ""),
        ("https://chat.example.org/v1/files", {"user-agent": "get-together/1.0"}, ""),
        ("https://api.github.com/repos/a/b/contents/embeddings", {}, "core"),
        ("https://api.github.com/search/issues?q=a", {}, "search"),
        ("https://api.github.com/search/code?q=a", {}, "code_search"),
        (LOCAL + "/graphql", {"accept": "application/vnd.github+json"}, "graphql"),
    ],
)
def test_at_any_other_api_a_call_is_one_request(url, headers, group):
    request = post(url, headers, text=TEXT)
    assert (request.api, request.group, request.prompt, request.max_tokens) == ("http", group, 0, 0)


def test_a_key_names_one_account_wherever_it_is_carried_and_is_not_kept():
    requests = [
        post(headers={"authorization": "Bearer s3cret"}),
        post(headers={"x-api-key": "s3cret"}),
        post(headers={"x-acme-auth-token": "s3cret"}),
        post(CHAT + "?key=s3cret"),
        post(CHAT.replace("//", "//s3cret@")),
    ]
    assert len({(request.host, request.account) for request in requests}) == 1
    assert "s3cret" not in repr(requests)
    assert post(headers={"x-api-key": "other"}).account != requests[0].account


def test_a_rotating_token_keeps_its_account():
    def account(**claims):
        payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        return post(headers={"authorization": f"Bearer eyJhbGciOiJub25lIn0.{payload}.sig"}).account

    assert account(sub="ann", exp=1) == account(sub="ann", exp=2) != account(sub="bob", exp=2)
    token = {"authorization": "Bearer opaque"}
    assert post("https://shop.openai.azure.com/openai/v1/responses", token).account == "shop"
    assert post(VERTEX + "google/models/m:generateContent", token).account == "shop"


def test_names_from_outside_are_short_printable_and_distinct():
    first, second = (post(model="\x1b[2J" + "m" * 10_000 + end).group for end in "ab")
    assert first != second
    assert len(first) <= 128
    assert first.isprintable()
    assert named_account({"openai-organization": "acme"}) == "acme"
    assert len(named_account({"anthropic-organization-id": "a" * 5000})) <= 128
    assert named_account({}) is None


@pytest.mark.parametrize(
    "body",
    [
        {"messages": said(TEXT)},
        {"messages": said([{"type": "text", "text": TEXT[:100]}]), "system": [{"type": "text", "text": TEXT[100:]}]},
        {"messages": said([{"type": "tool_result", "content": [{"type": "text", "text": TEXT}]}])},
        {"input": TEXT[:100], "instructions": TEXT[100:], "text": {"format": {"type": "text"}}, "tools": []},
        {"input": [{"type": "function_call_output", "output": TEXT}]},
        {"input": [TEXT[:100], TEXT[100:]]},
        {"input": list(range(50_000, 50_100))},
        {"input": [[7] * 60, [8] * 40]},
        {"prompt": TEXT},
        {"contents": [{"parts": [{"text": TEXT[:100]}]}], "systemInstruction": {"parts": [{"text": TEXT[100:]}]}},
        {"requests": [{"content": {"parts": [{"text": TEXT}]}}]},
        {"texts": [TEXT]},
    ],
)
def test_only_the_prompt_is_counted_in_every_shape(body):
    request = post(model="m", user="u" * 500, **body)
    assert (request.characters, request.prompt, request.attached, request.tools) == (400, 100, 0, False)


def test_escapes_are_not_characters():
    request = post(messages=said("世界\n" * 80))
    assert (request.characters, request.prompt) == (240, 140)
    call = {"type": "tool_use", "input": {"q": "世" * 300}}
    assert post(messages=said([call])).characters == pytest.approx(300, abs=10)


@pytest.mark.parametrize("repeats", [10, 100_000])
@pytest.mark.parametrize(
    ("phrase", "weight"), [("it is ok", 8), ("это тест", 9.75), ("यह जाँच।", 9.75), ("这是 test。", 14)]
)
def test_text_is_weighed_by_its_script_and_not_by_its_bytes(phrase, weight, repeats):
    assert post(messages=said(phrase * repeats)).text_bytes == pytest.approx(weight * repeats, rel=0.01)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64," + IMAGE}},
        {"type": "input_image", "image_url": "https://example.org/a.png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": IMAGE}},
        {"type": "input_audio", "input_audio": {"data": IMAGE, "format": "mp3"}},
        {"type": "file", "file": {"file_data": IMAGE}},
        {"inlineData": {"mimeType": "image/png", "data": IMAGE}},
        {"functionResponse": {"parts": [{"inlineData": {"data": IMAGE}}]}},
        {"text": {"an unknown shape": "data:image/png;base64," + IMAGE}},
    ],
    ids=range(9),
)
def test_an_attachment_is_not_its_base64(part):
    request = post(model="m", messages=said([part]))
    assert request.model == "m"
    assert request.characters < 200
    assert 500 < request.attached < len(IMAGE) / 40


def test_tools_count_and_hosted_ones_fetch():
    own = post(
        messages=said("hi"), tools=[{"type": "function", "function": {"name": "web_search", "description": TEXT}}]
    )
    assert (own.tools, own.fetches) == (True, False)
    assert own.prompt > 100
    for body in ({"tools": [{"type": "web_search"}]}, {"tools": [{"googleSearch": {}}]}, {"previous_response_id": "r"}):
        assert post(**body).fetches


@pytest.mark.parametrize(
    ("body", "bound"),
    [
        ({}, None),
        ({"max_tokens": None}, None),
        ({"max_tokens": -1}, None),
        ({"max_tokens": 1e30}, None),
        ({"max_tokens": "50"}, 50),
        ({"max_completion_tokens": 50, "n": 3}, 150),
        ({"max_output_tokens": 50.0}, 50),
        ({"generationConfig": {"maxOutputTokens": 50, "candidateCount": 2}}, 100),
    ],
)
def test_the_output_bound(body, bound):
    assert post(**body).max_tokens == bound
    assert post(LOCAL + "/v1/embeddings", **body).max_tokens == 0


def test_an_upload_or_an_empty_body_is_one_request_with_no_tokens():
    form = b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper\r\n--x\r\n' + bytes(100_000)
    upload = read_request("POST", LOCAL + "/v1/audio/transcriptions", {}, form)
    assert (upload.group, upload.prompt, upload.max_tokens) == ("whisper", 0, 0)
    assert read_request("POST", CHAT, {}, b"").prompt == 0


def test_a_piece_of_a_body_is_counted_as_the_whole_would_be():
    assert tokens_in(TEXT) == tokens_in(said(TEXT)) == tokens_in({"type": "text", "text": TEXT}) == 100
    assert 100 < tokens_in([{"name": "look", "description": TEXT}]) < 120
    assert tokens_in({"type": "image", "source": {"type": "base64", "data": IMAGE}}) == 1000


def test_errors_have_the_shape_of_the_api_that_was_called():
    def body(request):
        return json.loads(error_body(request, 429, "spent", "period_cap"))

    assert body(None)["error"] == {"message": "spent", "type": "rate_limit_error", "param": None, "code": "period_cap"}
    assert body(post(LOCAL + "/v1/messages", model="m"))["type"] == "error"
    assert body(post(GEMINI + "m:generateContent"))["error"]["status"] == "RESOURCE_EXHAUSTED"
    assert body(post("https://api.cohere.com/v2/chat", model="m"))["message"] == "spent"
