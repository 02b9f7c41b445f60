"""The one way to write a route or a spill-over, in Python, on the command line and in TOML."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from paceline.errors import InputError
from paceline.quota import parse_limits

HELD_BY_THE_PROVIDER = ("previous_response_id", "conversation")  # fields that stand for a history of unknown size

_ROUTE = r"""
    (?P<model>\S+)
    (?: \s (?P<side>under|over) \s (?P<size>\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?) (?P<thousands>k)? (?:\stokens)? )?
    (?: \s if \s (?P<hint>\S+) )?
    (?: \s for \s (?P<asked>\S+) )?
"""
_TARGET = r"""
    (?P<model>\S+)
    (?: \s for \s (?P<asked>\S+) )?
    (?: \s at \s (?P<upstream>\S+) (?: \s with \s \$?(?P<variable>\S+) )? (?: \s within \s (?P<limits>.+) )? )?
"""
_ROUTE_EXAMPLES = "'small under 500 tokens', 'long over 100k tokens', 'small if easy', 'small under 500 tokens for big'"
_TARGET_EXAMPLES = "'small', 'llama at groq', 'llama at https://host/v1 with KEY_VARIABLE within 30 requests/min'"


class Question(Struct, frozen=True):
    """What a routing function is told about a call."""

    model: str  # the one that the caller asked for
    tokens: int  # the prompt's estimated size
    hint: str  # the `x-paceline-hint` header
    body: dict[str, Any]  # to read, not to change


type Chooser = Callable[[Question], str | None]  # names a model, or leaves the call to the next rule


class Rule(Struct, frozen=True):
    """A Chooser written as text."""

    model: str
    under: float | None = None
    over: float | None = None
    hint: str | None = None
    asked: str | None = None

    def __call__(self, question: Question) -> str | None:
        size_is_known = not any(question.body.get(name) for name in HELD_BY_THE_PROVIDER)
        applies = (
            (self.under is None or (question.tokens < self.under and size_is_known))
            and (self.over is None or question.tokens > self.over)
            and self.hint in (None, question.hint.lower())
            and self.asked in (None, question.model)
        )
        return self.model if applies else None


class Target(Struct, frozen=True):
    """Where a call may spill: another model, and perhaps another upstream, with a key and limits of its own."""

    model: str
    upstream: str | None = None  # a provider's name or a base URL
    key_variable: str | None = None  # the environment variable that holds its key
    limits: Sequence[str] = ()
    asked: str | None = None  # only calls to this model spill here

    def __post_init__(self) -> None:
        if self.key_variable and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable):
            # It is not quoted, since the likely mistake is to have written the key itself.
            raise InputError("After 'with', name the environment variable that holds the key, such as GROQ_API_KEY.")
        if not self.upstream and (self.key_variable or self.limits):
            raise InputError(f"The spill-over to {self.model!r} has a key or limits, so it needs an upstream.")
        parse_limits(self.limits)


def parse_routes(routes: str | Chooser | Sequence[str | Chooser] | None) -> list[Chooser]:
    return [route if callable(route) else _parse_route(route) for route in _several(routes)]


def parse_targets(targets: str | Target | Sequence[str | Target] | None) -> list[Target]:
    return [target if isinstance(target, Target) else _parse_target(target) for target in _several(targets)]


def _several(value: object) -> Sequence[Any]:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def _match(pattern: str, text: object) -> re.Match[str] | None:
    return re.fullmatch(pattern, " ".join(text.split()), re.VERBOSE | re.IGNORECASE) if isinstance(text, str) else None


def _parse_route(text: object) -> Rule:
    match = _match(_ROUTE, text)
    if not match or not (match["side"] or match["hint"] or match["asked"]):
        raise InputError(f"Cannot read the route {text!r:.200}. Write a model and when, like: {_ROUTE_EXAMPLES}.")
    bound = {}
    if match["side"]:
        bound[match["side"].lower()] = float(match["size"].replace(",", "")) * (1000 if match["thousands"] else 1)
    return Rule(match["model"], hint=match["hint"] and match["hint"].lower(), asked=match["asked"], **bound)


def _parse_target(text: object) -> Target:
    match = _match(_TARGET, text)
    if not match:
        raise InputError(f"Cannot read a spill-over. Write it like one of: {_TARGET_EXAMPLES}.")
    limits = re.split(" and ", match["limits"], flags=re.IGNORECASE) if match["limits"] else ()
    return Target(match["model"], match["upstream"], match["variable"], tuple(limits), match["asked"])
