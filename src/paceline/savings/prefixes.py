"""The places at which a prompt's prefix could be cached, and marking them as Anthropic asks. Pure."""

import copy
from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from paceline.providers.model import Request
from paceline.providers.prompts import tokens_in
from paceline.savings.identity import Body

SHORTEST = 1024  # tokens; no provider caches less
MARK = "cache_control"

_FIELDS = ("tools", "system", "instructions", "systemInstruction", "messages", "input", "contents")  # as they are read
_HISTORY = ("messages", "input", "contents")
_SETTINGS = ("model", "tool_choice", "thinking", "response_format", "output_config")  # a change empties the cache
_CONVERSES = ("chat", "messages", "responses", "generate")
_UNMARKABLE = ("thinking", "redacted_thinking")
_STRIDE = 1024  # characters, at the least, between two places inside one text

type Path = tuple[str | int, ...]


class Prefix(Struct, frozen=True, gc=False):
    """The start of a prompt, up to the end of a block or a line break inside one."""

    digest: bytes
    tokens: int
    path: Path  # of that block in the body
    offset: int | None  # of the line break's end in the block's text; None at the end of the block
    instructs: bool  # it holds nothing but tools and the system prompt
    marked: bool = False  # by the user


def prefixes_of(request: Request, body: Body) -> list[Prefix]:
    """Those that are long enough to cache, shortest first. Where the user has marked any, only those."""
    if request.api not in _CONVERSES or request.prompt < SHORTEST:
        return []
    running = sha256(msgspec.json.encode([body.get(name) for name in _SETTINGS]))
    found, tokens, instructs = [], 0, True
    for path, role, block in _blocks(body):
        instructs &= role in ("system", "developer")
        fields = {"text": block} if isinstance(block, str) else dict(block)
        marked, text = bool(fields.pop(MARK, None)), fields.get("text")
        running.update(f"\0{role}\0".encode())
        if isinstance(text, str) and fields.keys() <= {"type", "text"}:
            for start, end in pairwise((0, *_line_breaks(text), None)):
                running.update(text[start:end].encode())
                tokens += tokens_in(text[start:end])
                if end:
                    found.append(Prefix(running.digest(), tokens, path, end, instructs))
            can_mark = bool(text.strip())
        else:
            running.update(msgspec.json.encode(fields))
            tokens += tokens_in(fields)
            can_mark = fields.get("type") not in _UNMARKABLE and not fields.get("defer_loading")
        running.update(b"\0end")
        if can_mark or marked:
            found.append(Prefix(running.digest(), tokens, path, None, instructs, marked))
    if found and body.get(MARK):  # at the top of a body, it stands for a mark on the last block
        found[-1] = msgspec.structs.replace(found[-1], marked=True)
    return [prefix for prefix in [each for each in found if each.marked] or found if prefix.tokens >= SHORTEST]


def needs_marks(request: Request) -> bool:
    """Other providers cache a prefix by themselves."""
    return request.api == "messages" or (
        request.provider == "openrouter" and request.api == "chat" and request.model.startswith("anthropic/")
    )


def has_marks(raw: bytes) -> bool:
    return b'"cache_control"' in raw.replace(b'"cache_control":null', b"").replace(b'"cache_control": null', b"")


def with_mark(body: Body, prefix: Prefix) -> Body:
    """A copy of the body with the prefix marked. A text is parted in two blocks where the prefix ends inside it."""
    *way, last = prefix.path
    body = copy.copy(body)
    holder: Any = body
    for name in way:
        holder[name] = copy.copy(holder[name])
        holder = holder[name]
    block = holder[last]
    fields = {"type": "text", "text": block} if isinstance(block, str) else block
    blocks = [fields | {MARK: {"type": "ephemeral"}}]
    if prefix.offset:
        blocks.append(fields | {"text": fields["text"][prefix.offset :]})
        blocks[0]["text"] = fields["text"][: prefix.offset]
    holder[slice(last, last + 1) if isinstance(last, int) else last] = blocks
    return body


def _blocks(body: Body) -> Iterator[tuple[Path, str, str | dict[str, Any]]]:
    for name in _FIELDS:
        value = body.get(name)
        if name not in _HISTORY or not isinstance(value, list):
            yield from _blocks_in((name,), "user" if name in _HISTORY else "system", value)
            continue
        for index, message in enumerate(value):
            if not isinstance(message, dict) or "role" not in message:
                yield from _blocks_in((name, index), "", message)
                continue
            role, content = str(message["role"]), "parts" if "parts" in message else "content"
            yield from _blocks_in((name, index, content), role, message.get(content))
            if message.get("tool_calls"):  # they count, but take no mark
                yield (name, index), role, {"type": _UNMARKABLE[0], "tool_calls": message["tool_calls"]}


def _blocks_in(path: Path, role: str, value: Any) -> Iterator[tuple[Path, str, str | dict[str, Any]]]:
    pieces = (
        [((*path, index), item) for index, item in enumerate(value)] if isinstance(value, list) else [(path, value)]
    )
    return ((place, role, piece) for place, piece in pieces if isinstance(piece, str | dict))


def _line_breaks(text: str) -> Iterator[int]:
    """Each depends only on the text before it, so texts that begin alike agree. Neither side of one is blank."""
    place, last = len(text) - len(text.lstrip()), len(text.rstrip())
    while 0 < (place := text.find("\n", place + _STRIDE) + 1) < last:
        yield place
