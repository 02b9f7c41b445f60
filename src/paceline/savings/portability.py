"""Which calls another model or another account could answer, and how to address them there. Pure."""

import re
from urllib.parse import quote, urlsplit

from paceline.providers.model import Request
from paceline.savings.identity import Body, looks_at_the_world

ENDPOINTS = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "responses": "/responses",
    "messages": "/messages",
}
# Where providers with an API of their own also offer OpenAI's.
COMPATIBLE_PATHS = {"azure": "/openai/v1", "gemini": "/v1beta/openai", "cohere": "/compatibility/v1"}
_GENERATES = (*ENDPOINTS, "generate")
_MODELS_OWN = ("logit_bias", "cachedContent", "cached_content")
_ACCOUNTS_OWN = ("previous_response_id", "conversation", "background", "container", "store")
# A quotation mark inside a JSON string is escaped, so these match fields and never a prompt's text.
_MADE_BY_A_MODEL = re.compile(
    rb'"(?:signature|encrypted_content|thought_?[sS]ignature)"\s*:\s*"|"type"\s*:\s*"(?:reasoning|redacted_thinking)"'
    rb'|"audio"\s*:\s*\{\s*"id"|"prompt"\s*:[\s\[]+\d'
)
_NAMES_A_FILE = re.compile(rb'"(?:file_ids?|file_?[uU]ri|vector_store_ids)"\s*:\s*["\[]|"item_reference"')
_MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:?]+(?=:)|(?<=/deployments/)[^/?]+")
_HEADERS_FOR_ANYONE = ("accept", "accept-encoding", "anthropic-version", "cache-control", "content-type", "user-agent")


def needs_its_model(request: Request, body: Body, raw: bytes) -> bool:
    """Vectors, token ids, reasoning and stored speech mean nothing to another model."""
    return (
        request.api not in _GENERATES
        or any(body.get(name) for name in _MODELS_OWN)
        or bool(_MADE_BY_A_MODEL.search(raw))
    )


def may_spill(request: Request, body: Body, raw: bytes) -> bool:
    """Not if the call needs its model, or reads or writes something that the provider stores."""
    stores = isinstance(body.get("prompt"), dict) or any(body.get(name) for name in _ACCOUNTS_OWN)
    items = body.get("input")
    stores |= isinstance(items, list) and any(isinstance(item, dict) and item.keys() == {"id"} for item in items)
    return not (stores or _NAMES_A_FILE.search(raw) or needs_its_model(request, body, raw))


def can_change_upstream(request: Request, body: Body) -> bool:
    """A Responses call is stored unless it says not. Tools that the provider runs may come with secrets in the body."""
    unstored = request.api != "responses" or body.get("store") is False
    return request.api in ENDPOINTS and unstored and not looks_at_the_world(body) and "api_key" not in body


def url_for_model(url: str, model: str) -> str:
    """Gemini and Azure name the model in the path."""
    return _MODEL_IN_PATH.sub(quote(model, safe=""), url, count=1)


def url_at_upstream(base_url: str, api: str) -> str:
    base = base_url.rstrip("/")
    lacks_version = not base.endswith("/v1") if api == "messages" else not urlsplit(base).path
    return base + "/v1" * lacks_version + ENDPOINTS[api]


def headers_at_upstream(headers: dict[str, str], api: str, key: str | None) -> dict[str, str]:
    """Only what is known to be no secret goes along, with the upstream's own key."""
    kept = {name: headers[name] for name in _HEADERS_FOR_ANYONE if name in headers}
    if key is None:
        return kept
    return kept | ({"x-api-key": key} if api == "messages" else {"authorization": f"Bearer {key}"})
