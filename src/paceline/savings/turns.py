"""Dropping a conversation's oldest turns, in the shape of any provider's API. Pure.

A turn runs from one message of the user's up to the next, with all the tool calls and results in between.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from paceline.providers import prompts
from paceline.savings.identity import Body
from paceline.savings.rules import HELD_BY_THE_PROVIDER

STEPS = 4  # a cut frees this fraction of the room, so the calls after it begin alike and the provider can cache them

_HISTORY = {"chat": "messages", "messages": "messages", "responses": "input", "generate": "contents"}
_SYSTEM_ROLES = ("system", "developer")
_RESULT_FIELDS = ("tool_use_id", "functionResponse", "function_response")


class Trimmed(Struct, frozen=True):
    body: Body
    tokens: int  # what is left, which is over the limit if it cannot fit
    dropped_tokens: int = 0
    dropped_messages: int = 0


def trim(api: str, body: Body, limit: int) -> Trimmed | None:
    """Fit the prompt into `limit` estimated tokens, or as near as can be. None if the body holds no conversation."""
    field = _HISTORY.get(api)
    if not field or any(body.get(name) for name in HELD_BY_THE_PROVIDER):
        return None
    before, history = _measure(body), body.get(field)
    if before <= limit or not isinstance(history, list) or not all(isinstance(each, dict) for each in history):
        return Trimmed(body, before)
    instructions = [(index, each) for index, each in enumerate(history) if each.get("role") in _SYSTEM_ROLES]

    def from_(cut: int) -> Body:
        return body | {field: [message for index, message in instructions if index < cut] + history[cut:]}

    step = max(1, (limit - _measure(from_(len(history)))) // STEPS)
    # Counted from the conversation's start, what has to go stays the same while the conversation grows by a step.
    goal = -(-(before - limit) // step) * step
    cuts = turn_starts(history) or [0]
    kept = from_(cuts[bisect_left(cuts, goal, hi=len(cuts) - 1, key=lambda cut: before - _measure(from_(cut)))])
    after = _measure(kept)
    return Trimmed(kept, after, before - after, len(history) - len(kept[field]))


def turn_starts(history: list[dict[str, Any]]) -> list[int]:
    """The user's own messages, but for any that stand between a tool call and its result."""
    starts: list[int] = []
    called_at: dict[str, int] = {}
    for index, message in enumerate(history):
        parts = _parts(message)
        if message.get("role") == "user" and not any(name in part for part in parts for name in _RESULT_FIELDS):
            starts.append(index)
        for call_id, is_result in _tool_ids(message, parts):
            if not is_result:
                called_at[call_id] = index
            while is_result and starts and starts[-1] > called_at.get(call_id, index):
                starts.pop()
    return starts


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    lists = (message.get(name) for name in ("content", "parts", "tool_calls"))
    return [part for parts in lists if isinstance(parts, list) for part in parts if isinstance(part, dict)]


def _tool_ids(message: dict[str, Any], parts: list[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Each id that a message names, and whether it names it as the call that it answers."""
    for item in (message, *parts):
        for name in ("id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id"):
            if isinstance(call_id := item.get(name), str):
                yield call_id, name != "id" and (name != "call_id" or str(item.get("type")).endswith("_output"))


def _measure(body: Body) -> int:
    return prompts.read_body(msgspec.json.encode(body))[1].tokens()
