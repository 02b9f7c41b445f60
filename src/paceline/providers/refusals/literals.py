"""Objects as programs print them: JSON, Python's repr, Node's inspect, Ruby's hashes, whole or cut short."""

import json
import re
from contextlib import suppress
from typing import Any

MAX_DEPTH = 40
MAX_OBJECTS = 20

_START = re.compile(r"""(?<!\$)\{(?=\s{0,200}(?:"|[':]?[\w$@-]{1,60}'?\s?[:=]))""")
_TOKEN = re.compile(
    r"""(?<!\w)b?(?P<quote>['"`])(?P<text>(?:\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote)?"""
    r"""|(?P<open>[{\[(])|(?P<close>[}\])])|(?P<comma>,)|(?P<colon>=>|[:=])"""
    r"""|(?P<word>[^\s{}\[\](),:=+]+)"""
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_NULLS = ("None", "null", "undefined", "nil")


class _Container:
    """An object or a list that is being read."""

    def __init__(self) -> None:
        self.members: dict[str, Any] = {}
        self.items: list[Any] = []
        self.key: str | None = None
        self.value: Any = None

    def take(self, value: Any) -> None:
        """Words run on, as in `'a' + 'b'`. A container replaces the name of its class, as in `Headers({...})`."""
        if isinstance(value, str) and isinstance(self.value, str):
            self.value += f" {value}"
        elif not isinstance(value, str) or self.value is None:
            self.value = value

    def name(self) -> None:
        if self.key is None and self.value is not None:
            self.key, self.value = str(self.value), None

    def finish(self) -> Any:
        if self.key is not None:
            self.members[self.key] = None if self.value in _NULLS else self.value
        elif self.value is not None:
            self.items.append(self.value)
        self.key = self.value = None
        return self.members or (self.items[0] if len(self.items) == 1 else self.items)


def split_literals(text: str) -> tuple[str, list[Any]]:
    """The prose of `text`, and the objects that stand in it."""
    prose, objects, position = "", list[Any](), 0
    while len(objects) < MAX_OBJECTS and (start := _START.search(text, position)):
        prose += text[position : start.start()]
        value, position = _read_object(text, start.start())
        objects.append(value)
    return (prose + text[position:]).strip(), objects


def _read_object(text: str, start: int) -> tuple[Any, int]:
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    stack, end = [_Container()], len(text)
    for token in _TOKEN.finditer(text, start + 1):
        if token["open"] and len(stack) < MAX_DEPTH:
            stack.append(_Container())
        elif token["open"] or (token["close"] and len(stack) == 1):
            end = token.end()
            break
        elif token["close"]:
            inner = stack.pop().finish()
            stack[-1].take(inner)
        elif token["comma"]:
            stack[-1].finish()
        elif token["colon"]:
            stack[-1].name()
        else:
            stack[-1].take(token["word"] or _ESCAPE.sub(_unescape, token["text"]))
    while len(stack) > 1:
        inner = stack.pop().finish()
        stack[-1].take(inner)
    return stack[0].finish(), end


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "", "t": " "}.get(code, code)
