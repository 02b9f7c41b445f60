"""Which endpoint a row is for."""

import re
from functools import lru_cache
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, Struct

from paceline.errors import InputError

MESSAGES = "/v1/messages"

_PATH = re.compile(r"/(?!/)[\w.~%!$&'()*+,;=:@/?-]*", re.ASCII)
_GENERATES = re.compile(r"(^|[/:])(gpt|o\d|chatgpt|codex|claude|gemini|grok)", re.IGNORECASE)
_SYSTEM_TURN = re.compile(rb'"role"\s*:\s*"(system|developer|tool)"')


class _Shape(Struct, gc=False):
    model: str = ""
    messages: Raw = Raw()
    system: Raw = Raw()
    max_tokens: Raw = Raw()
    input: Raw = Raw()
    instructions: Raw = Raw()
    max_output_tokens: Raw = Raw()
    tools: Raw = Raw()
    prompt: Raw = Raw()
    contents: Raw = Raw()


_read_shape = msgspec.json.Decoder(_Shape).decode


@lru_cache(maxsize=256)
def checked_path(url: str) -> str:
    """A row may choose the endpoint, but never the host that its key goes to."""
    url = url.strip()
    path = url if url.startswith("/") else f"/{url}"
    if not _PATH.fullmatch(path) or "://" in path or ".." in re.split(r"[/\\?]", unquote(path)):
        raise InputError("its `url` must be a plain path, such as /v1/chat/completions. A row cannot choose the host.")
    return path


def path_from_shape(body: bytes) -> str:
    """The endpoint that takes a body with these fields."""
    shape = _read_shape(body)
    model = shape.model.lower()
    if shape.messages:
        for_claude = model.startswith("claude") and shape.max_tokens and not _SYSTEM_TURN.search(body)
        return MESSAGES if shape.system or for_claude else "/v1/chat/completions"
    if shape.input:
        if "moderation" in model:
            return "/v1/moderations"
        turns = bytes(shape.input).lstrip(b"[ \t").startswith(b"{")
        generates = turns or shape.instructions or shape.max_output_tokens or shape.tools or _GENERATES.search(model)
        return "/v1/responses" if generates and "embed" not in model else "/v1/embeddings"
    if shape.prompt:
        return "/v1/images/generations" if model.startswith(("dall-e", "gpt-image")) else "/v1/completions"
    if shape.contents and model:
        return f"/v1beta/models/{quote(shape.model.removeprefix('models/'), safe='')}:generateContent"
    raise InputError(
        "it is not a request: it has no `body`, `params`, `messages`, `input` or `prompt`. "
        'For any other endpoint, write {"url": "/v1/...", "body": {...}}.'
    )
