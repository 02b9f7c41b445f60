"""The calls to be planned, in order. Only their sizes are kept: a few bytes for each row, and no prompt."""

import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from paceline.errors import InputError
from paceline.jobs import Row, read_rows
from paceline.providers import read_request
from paceline.providers.calibration import Calibration
from paceline.providers.model import Request
from paceline.providers.prompts import BYTES_PER_TOKEN
from paceline.study.inputs import MAX_TOKENS, check_count
from paceline.study.survey import Survey

MAX_CALLS = 10**9
ANY_HOST = "http://localhost"

_PLAIN_CALL = Request("generic", "", "", "", "", "http", max_tokens=0)
_UNTAUGHT = Calibration()


class Size(Struct, frozen=True, gc=False):
    """One call: its request, the output that it will make, and the part of its prompt that a cache will hold."""

    request: Request
    output: int
    cached: int = 0


class Job(Struct, frozen=True):
    """Make one with `Job.of`, `Job.from_file` or `Job.from_rows`."""

    sizes: list[Size]  # each different size, once
    counts: list[int]  # how many calls have it
    order: Sequence[int] = ()  # each row's place in `sizes`; empty for a job that is not from a file
    lines: Sequence[int] = ()
    instructions: int = 0  # the tokens of each prompt that several items in one call would share
    output_guessed: bool = False
    survey: Survey | None = None

    def __len__(self) -> int:
        return sum(self.counts)

    @staticmethod
    def of(
        jobs: int,
        tokens: int,
        *,
        output_tokens: int | None = None,
        max_tokens: int | None = None,
        instruction_tokens: int = 0,
        model: str = "",
    ) -> "Job":
        """`jobs` calls with `tokens` of input each. With neither `output_tokens` nor `max_tokens`, that is all."""
        check_count("jobs", jobs, MAX_CALLS)
        check_count("tokens", tokens, MAX_TOKENS)
        check_count("instruction_tokens", instruction_tokens, tokens - 1, least=0)
        if max_tokens is not None:
            check_count("max_tokens", max_tokens, MAX_TOKENS)
        if output_tokens is not None:
            check_count("output_tokens", output_tokens, max_tokens or MAX_TOKENS, least=0)
        bound = max_tokens or (None if output_tokens else 0)
        request = replace(_PLAIN_CALL, model=model, group=model, api="chat", max_tokens=bound)
        size = _size(with_prompt(request, tokens), output_tokens)
        guessed = output_tokens is None and bool(max_tokens)
        return Job([size], [jobs], instructions=instruction_tokens, output_guessed=guessed)

    @staticmethod
    def from_file(path: str | os.PathLike[str], *, base_url: str = "", output_tokens: int | None = None) -> "Job":
        """The requests in a JSONL file, as `paceline run` reads it."""
        if job := Job.from_rows(read_rows(path), base_url=base_url, output_tokens=output_tokens, survey=True):
            return job
        raise InputError(f"{os.fspath(path)} holds no requests.")

    @staticmethod
    def from_rows(
        rows: Iterable[Row],
        *,
        base_url: str = "",
        output_tokens: int | None = None,
        survey: bool = False,
    ) -> "Job":
        """Read the rows once. Of `base_url` only the host matters: it tells how the provider charges.

        With `survey`, also look for what the rows have in common, so that a plan can say which switch would help.
        """
        if output_tokens is not None:
            check_count("output_tokens", output_tokens, MAX_TOKENS, least=0)
        host = "/".join((base_url or ANY_HOST).split("/")[:3])
        places: dict[Request, int] = {}
        order, lines = array("I"), array("I")
        found = Survey() if survey else None
        for row in rows:
            request = read_request(row.method, host + row.url, {}, row.body) or _PLAIN_CALL
            order.append(places.setdefault(request, len(places)))
            lines.append(row.line)
            if found:
                found.see(row, request)
        sizes = [_size(request, output_tokens) for request in places]
        guessed = output_tokens is None and any(size.output for size in sizes)
        return Job(sizes, [], order, lines, output_guessed=guessed, survey=found).with_rows(order, lines)

    def with_rows(self, order: Sequence[int], lines: Sequence[int]) -> "Job":
        counts = Counter(order)
        return replace(self, order=order, lines=lines, counts=[counts[place] for place in range(len(self.sizes))])

    def resized(self, change: Callable[[Size], Size]) -> "Job":
        return replace(self, sizes=[change(size) for size in self.sizes])


def with_prompt(request: Request, tokens: int) -> Request:
    """The same request, with a prompt of plain text of that size."""
    characters = tokens * BYTES_PER_TOKEN
    return replace(request, prompt=tokens, characters=characters, text_bytes=characters, attached=0)


def _size(request: Request, output: int | None) -> Size:
    if request.max_tokens and request.max_tokens > MAX_TOKENS:
        request = replace(request, max_tokens=MAX_TOKENS)
    if output is None:
        return Size(request, _UNTAUGHT.expected_output(request))
    return Size(request, output if request.max_tokens is None else min(output, request.max_tokens))
