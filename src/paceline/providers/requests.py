"""From an HTTP request to what pacing needs to know of it: its pool, its charge rule and its size."""

import re
from functools import lru_cache

from msgspec.structs import replace

from paceline.providers.accounts import key_account, plain_name
from paceline.providers.bodies import Options
from paceline.providers.catalog import GENERIC, PROVIDERS
from paceline.providers.model import Headers, Metering, Request
from paceline.providers.prompts import Prompt, read_body
from paceline.providers.routes import Route, read_route

_GENERATING = {"chat", "completions", "responses", "messages", "generate", "interactions"}
_TOKENLESS = {"images", "audio", "videos", "ocr"}
_LLM_SDK = re.compile(
    r"(async)?(azure)?(openai|anthropic\w*|groq|cerebras|together|sambanova|fireworks|cohere)/|mistral-client|google-genai",
    re.I,
)
_FORM_MODEL = re.compile(rb'name="model"\r\n(?:[^\r\n]+\r\n){0,3}\r\n([^\r\n]{1,200})')
_CHARGED_FOR_CACHE_READS = re.compile(r"claude-3-5-haiku|claude-3-haiku")


def read_request(method: str, url: str, headers: Headers, body: bytes) -> Request | None:
    """None for a call that spends no quota, such as listing an LLM provider's models."""
    route = read_route(url)
    if route.api and method.upper() == "POST":
        options, prompt = _read_any_body(route, headers, body)
        if route.at_llm or options.model or _from_llm_sdk(headers):
            return _model_call(route, headers, options, prompt)
    if route.at_llm or (route.provider is GENERIC and _from_llm_sdk(headers)):
        return None
    return _plain_call(route, headers)


def _from_llm_sdk(headers: Headers) -> bool:
    return "anthropic-version" in headers or bool(_LLM_SDK.match(headers.get("user-agent", "")))


def _read_any_body(route: Route, headers: Headers, body: bytes) -> tuple[Options, Prompt]:
    if not body or body.startswith(b"--") or headers.get("content-type", "").startswith("multipart/"):
        field = _FORM_MODEL.search(body)
        return Options(model=field[1].decode(errors="replace") if field else None), Prompt()
    options, prompt = read_body(body)
    return options, Prompt() if route.api in _TOKENLESS else prompt


def _model_call(route: Route, headers: Headers, options: Options, prompt: Prompt) -> Request:
    model = plain_name(route.model or options.model or "")
    group, metering = _quota_of(route.provider.name, route.api, model)
    return Request(
        provider=route.provider.name,
        host=route.host,
        account=route.account or key_account(headers, route.key),
        model=model,
        group=group + ":fast" if options.speed == "fast" else group,
        api=route.api,
        metering=metering,
        prompt=prompt.tokens(),
        characters=prompt.characters,
        max_tokens=options.output_bound() if route.api in _GENERATING else 0,
        stream=route.stream or bool(options.stream),
        text_bytes=prompt.characters + prompt.extra_bytes,
        attached=prompt.attached,
        tools=prompt.tools,
        fetches=prompt.fetches,
    )


@lru_cache(maxsize=512)
def _quota_of(provider_name: str, api: str, model: str) -> tuple[str, Metering]:
    """The group that a model belongs to, and how it is charged."""
    provider = PROVIDERS[provider_name]
    metering, rewrites = provider.metering, provider.groups
    if api == "messages" and provider is GENERIC:
        metering, rewrites = Metering(cached_exempt=True), PROVIDERS["anthropic"].groups
    elif api == "messages" and model.startswith("claude"):  # a cloud that resells Claude meters it as Anthropic does
        metering = PROVIDERS["anthropic"].metering
    if _CHARGED_FOR_CACHE_READS.match(model):
        metering = replace(metering, cached_exempt=False)

    group = api if provider.pools_by_endpoint and api != "chat" else model
    for pattern, replacement in rewrites:
        group = re.sub(pattern, replacement, group)
    return group or api, metering


def _plain_call(route: Route, headers: Headers) -> Request | None:
    to_github = "x-github-api-version" in headers or "vnd.github" in headers.get("accept", "")
    resources = (PROVIDERS["github"] if to_github else route.provider).resources
    resource = next((group for pattern, group in resources if re.match(pattern, route.path)), None)
    if resource == "":
        return None
    account = key_account(headers, route.key)
    return Request(route.provider.name, route.host, account, "", resource or "", "http", max_tokens=0)
