"""Which calls are the same call, and which answers may be given twice. Pure."""

import re
from hashlib import sha256
from typing import Any

import msgspec

from paceline.governor.exchange import Outgoing
from paceline.providers.model import Request

type Body = dict[str, Any]

# Any header that is not known to be harmless might be a credential or change the answer, so the harmless are listed.
_HARMLESS_HEADER = re.compile(
    r"accept|accept-encoding|baggage|cache-control|connection|content-length|content-type|date|expect|keep-alive"
    r"|idempotency-key|sentry-trace|trace(parent|state)|user-agent|via|x-(amzn-trace|correlation)-id|x-goog-api-client"
    r"|(x-(ms-)?)?(client-)?request-id|x-forwarded-for|x-(b3|datadog|fern|paceline|stainless)-.*"
)
_CDN_COOKIE = re.compile(r"(^|;)\s*(__cf|_cf|AWSALB)[^;]*")  # set by the provider's edge, and changing all the time
_STATEFUL_FIELDS = ("conversation", "background", "container")
_MAKES_SOMETHING = ("http", "images", "audio", "videos", "predict", "interactions")  # an order, a job, a link
_SEEDS = ("seed", "random_seed")
_SAMPLES_NOTHING = ("embeddings", "rerank", "classify", "moderations")
_REACHES_OUT = ("mcp_servers", "data_sources", "connectors", "plugins", "search_parameters", "enable_search")
_LOCAL_TOOLS = ("function", "custom")

_decode_meaning = msgspec.json.Decoder(float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def read_body(body: bytes) -> Body | None:
    """A JSON object, or None for anything else, which no saving touches."""
    try:
        value = msgspec.json.decode(body)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def audience(outgoing: Outgoing, account: str | None = None) -> bytes:
    """A digest of all but the body. Calls may share an answer, a request or a prefix only where it is the same."""
    headers = {name: value for name, value in outgoing.headers.items() if not _HARMLESS_HEADER.fullmatch(name)}
    headers["cookie"] = _CDN_COOKIE.sub("", headers.get("cookie", "")).strip("; ")
    headers.setdefault("host", outgoing.url.split("/")[2])  # some clients spell it out, and some leave it to the wire
    caller = outgoing.caller and msgspec.structs.replace(outgoing.caller, limits=())
    return sha256(ascii((outgoing.url, sorted(headers.items()), caller, account)).encode()).digest()


def meaning(body: bytes) -> bytes:
    """A JSON object without what cannot change its answer: spacing, the order of keys, `0.0` for `0`, unset options."""
    fields = {name: value for name, value in _decode_meaning(body).items() if value is not None}
    if fields.get("stream") is False:
        del fields["stream"]
    plain = _encode_sorted(fields)
    return _encode_sorted(_keep_property_order(fields)) if b'"properties"' in plain else plain


def identity(body: bytes, audience: bytes = b"") -> bytes:
    """The cache key of a call whose body is a JSON object."""
    return sha256(audience + meaning(body)).digest()


def is_cacheable(request: Request, body: Body) -> bool:
    """Whether the call does nothing but answer. One that adds to state at the provider has to be sent each time."""
    return request.api not in _MAKES_SOMETHING and not any(body.get(name) for name in _STATEFUL_FIELDS)


def is_repeatable(request: Request, body: Body) -> bool:
    """Whether the call asks for the same answer each time."""
    if request.api in _SAMPLES_NOTHING:
        return True
    nested = body.get("generationConfig") or body.get("generation_config")
    settings = nested if isinstance(nested, dict) else body
    seeded = any(type(seed := settings.get(name)) is int and seed >= 0 for name in _SEEDS)  # -1 often means random
    return (settings.get("temperature") == 0 or seeded) and not looks_at_the_world(body)


def looks_at_the_world(body: Body) -> bool:
    """Whether the provider runs a tool itself, such as a search, whose results change and which may have effects."""
    if body.get("web_search_options") is not None or any(body.get(name) for name in _REACHES_OUT):
        return True
    tools = body.get("tools")
    return isinstance(tools, list) and not all(_is_local(tool) for tool in tools)


def _is_local(tool: object) -> bool:
    return isinstance(tool, dict) and (
        tool.get("type") in _LOCAL_TOOLS or bool(tool.keys() & {"input_schema", "functionDeclarations"})
    )


def _keep_property_order(value: Any) -> Any:
    """A model writes a schema's properties in the order given, so that order has meaning."""
    if isinstance(value, list):
        return [_keep_property_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: _keep_property_order(item) for name, item in value.items()}
    if isinstance(kept.get("properties"), dict):
        kept["properties"] = [list(kept["properties"]), kept["properties"]]
    return kept
