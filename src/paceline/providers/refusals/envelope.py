"""Take an error body apart, whatever its envelope: codes, messages, statuses and fields."""

import re
from dataclasses import dataclass, field
from typing import Any

from paceline.providers.refusals.glossary import plain, split_words
from paceline.providers.refusals.literals import split_literals

MAX_BODY = 65_536  # errors are short, and say what they are at the start
MAX_TEXT = 6_000
MAX_VALUES = 400
MAX_DEPTH = 12

_CODE_KEYS = re.compile(r"(?:^| )(?:code|type|status|reason|error|source|title)$")
_CODE = re.compile(r"[\w.:#-]++(?: [\w.:#-]++){0,2}", re.ASCII)
# Where servers echo the caller's own words, which must not be mistaken for theirs.
_ECHO_KEYS = frozenset(
    ["input", "inputs", "prompt", "messages", "content", "request", "param", "loc", "model", "links", "path"]
) | {"failed generation", "flagged input", "request body", "previous errors", "documentation url", "stack"}
_ECHO_KEYS |= {"request body values", "config", "req", "socket"}  # what a client's own dump of an error adds
_WRAPPED_STATUS = re.compile(
    r"(?:\b(?:status|(?:status|error) ?code|http(?: error)?)\W{1,3}|\[)(429|529)\b", re.IGNORECASE
)


@dataclass
class Envelope:
    codes: list[str] = field(default_factory=list)  # as lower-case words: `rate limit exceeded`
    messages: list[str] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)  # refusing statuses inside the body, as proxies pass them on
    fields: dict[str, str] = field(default_factory=dict)  # the first scalar under each key, the key as words
    headers: dict[str, str] = field(default_factory=dict)  # headers that the body repeats
    quotas: list[tuple[str, str]] = field(default_factory=list)  # Google's violations: the id as words, and the value
    text: str = ""  # the messages in plain English
    values: int = 0

    def add(self, key: str, value: Any, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES or key in _ECHO_KEYS or value is None:
            return
        if isinstance(value, dict):
            self._add_object(key, value, depth)
        elif isinstance(value, list):
            for item in value[:MAX_VALUES]:
                self.add(key, item, depth + 1)
        else:
            self._add_scalar(key, str(value), depth)

    def _add_object(self, key: str, members: dict[str, Any], depth: int) -> None:
        if key.endswith("headers"):
            self.headers |= {name.lower(): str(value) for name, value in members.items()}
            return
        members = {split_words(name[:80]): value for name, value in list(members.items())[:MAX_VALUES]}
        if isinstance(quota := members.get("quota id", members.get("quota limit")), str) and not quota.isdigit():
            self.quotas.append((plain(quota[:200]), str(members.get("quota value", members.get("quota limit value")))))
        for name, value in members.items():
            self.add(name, value, depth + 1)

    def _add_scalar(self, key: str, value: str, depth: int) -> None:
        self.fields.setdefault(key, value)
        if _CODE_KEYS.search(key) and len(value) <= 80 and _CODE.fullmatch(value):
            self.codes.append(split_words(value))
            if value in ("402", "429", "503", "529"):
                self.statuses.append(int(value))
            if " " not in value:
                return
        before, nested = split_literals(value)
        self.statuses += map(int, _WRAPPED_STATUS.findall(before))
        if not key.endswith((" id", "url")) and not before.isdigit():
            self.messages.append(before)
        for each in nested:
            self.add("", each, depth + 1)


def open_envelope(body: bytes | str) -> Envelope:
    head = body[:MAX_BODY]
    envelope = Envelope()
    envelope.add("", head.decode(errors="replace") if isinstance(head, bytes) else head, 0)
    envelope.text = plain("\n".join(filter(None, envelope.messages))[: 4 * MAX_TEXT])[:MAX_TEXT]
    return envelope
