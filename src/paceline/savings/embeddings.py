"""Joining embedding calls into one request, and dealing its answer back out. Pure."""

from itertools import accumulate, pairwise
from typing import Any

import msgspec
from msgspec import Raw, Struct

from paceline.providers.model import Request
from paceline.savings.identity import Body


class Size(Struct, frozen=True):
    inputs: int
    tokens: int


# Tokens are only estimated, so these stay a third below each provider's own limit on one request.
_LARGEST = {"openai": Size(2048, 200_000), "azure": Size(2048, 200_000), "mistral": Size(128, 10_000)}
_LARGEST_ELSEWHERE = Size(100, 20_000)
_COUPLES_INPUTS = ("late_chunking",)  # options under which one input's vector depends on the others


class _Vectors(Struct):
    data: list[dict[str, Raw]]  # raw, so that each caller gets the provider's own digits
    usage: dict[str, Any] | None = None


def largest_request(provider: str) -> Size:
    return _LARGEST.get(provider, _LARGEST_ELSEWHERE)


def inputs_of(request: Request, body: Body) -> list[Any]:
    """The texts, or the lists of token ids, that a call wants embedded. Empty if it cannot be merged."""
    given = body.get("input")
    if request.api != "embeddings" or any(body.get(name) for name in _COUPLES_INPUTS):
        return []
    if isinstance(given, str):
        return [given]
    kinds = set(map(type, given)) if isinstance(given, list) else None
    return [given] if kinds == {int} else given if kinds in ({str}, {list}) else []  # type: ignore[return-value]


def options_of(body: Body, inputs: list[Any]) -> bytes:
    """The same for calls that may go as one."""
    return msgspec.json.encode(body | {"input": type(inputs[0]).__name__}, order="sorted")


def deal(answer: bytes, sizes: list[Size]) -> list[bytes] | None:
    """One answer for each call, with its own vectors and its share of the usage. None if the vectors do not add up."""
    try:
        return _deal(answer, sizes)
    except ValueError, RecursionError:
        return None


def _deal(answer: bytes, sizes: list[Size]) -> list[bytes] | None:
    envelope = msgspec.json.decode(answer, type=dict[str, Raw])
    vectors = msgspec.json.decode(answer, type=_Vectors)
    by_index = {int(bytes(item.get("index", b"0"))): item for item in vectors.data}  # some servers leave out a 0
    starts = list(accumulate((size.inputs for size in sizes), initial=0))
    if len(vectors.data) != starts[-1] or by_index.keys() != set(range(starts[-1])):
        return None
    weights = list(accumulate((max(1, size.tokens) for size in sizes), initial=0))
    answers = []
    for (start, end), (before, through) in zip(pairwise(starts), pairwise(weights), strict=True):
        own: dict[str, Any] = {"data": [{**by_index[index], "index": index - start} for index in range(start, end)]}
        if vectors.usage:
            own["usage"] = _share(vectors.usage, before, through, weights[-1])
        answers.append(msgspec.json.encode(envelope | own))
    return answers


def _share(amount: Any, before: int, through: int, whole: int) -> Any:
    """Rounded so that the shares add up to exactly the amount."""
    if isinstance(amount, dict):
        return {name: _share(each, before, through, whole) for name, each in amount.items()}
    if type(amount) is int:
        return amount * through // whole - amount * before // whole
    return amount * (through - before) / whole if type(amount) is float else amount
