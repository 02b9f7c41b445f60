"""The calls to be planned, in order. Only their sizes are kept: a few bytes for each row, and no prompt."""

import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import ceil

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from paceline.errors import InputError
from paceline.jobs import Row, read_rows
from paceline.providers import PROVIDERS, read_request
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
    """Make one with `Job.described` or `Job.from_rows`."""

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
    def described(
        jobs: int | None = None,
        tokens: int | None = None,
        file: str | os.PathLike[str] | None = None,
        *,
        output_tokens: int | None = None,
        max_tokens: int | None = None,
        instruction_tokens: int = 0,
        model: str = "",
        base_url: str = "",
    ) -> Job:
        """The requests in a JSONL `file`, as `paceline run` reads it, or `jobs` calls with `tokens` of input each.

        With neither `output_tokens` nor `max_tokens`, `tokens` is all that such a call uses.
        """
        if file is not None:
            if (jobs, tokens, max_tokens, model) != (None, None, None, ""):
                raise InputError("A file gives its own calls: leave out `jobs`, `tokens`, `max_tokens` and `model`.")
            check_count("instruction_tokens", instruction_tokens, MAX_TOKENS, least=0)
            if job := Job.from_rows(read_rows(file), base_url=base_url, output_tokens=output_tokens, survey=True):
                return replace(job, instructions=instruction_tokens)
            raise InputError(f"{os.fspath(file)} holds no requests.")
        if jobs is None or tokens is None:
            raise InputError("Say what to plan: `jobs` and the `tokens` of each, or a `file` of requests.")
        check_count("jobs", jobs, MAX_CALLS)
        check_count("tokens", tokens, MAX_TOKENS)
        check_count("instruction_tokens", instruction_tokens, tokens - 1, least=0)
        if max_tokens is not None:
            check_count("max_tokens", max_tokens, MAX_TOKENS)
        if output_tokens is not None:
            check_count("output_tokens", output_tokens, max_tokens or MAX_TOKENS, least=0)
        bound = max_tokens or (None if output_tokens else 0)
        request = read_request("POST", _host(base_url) + "/v1/chat/completions", {}, encode({"model": model}))
        size = _size(with_prompt(replace(request or _PLAIN_CALL, max_tokens=bound), tokens), output_tokens)
        guessed = output_tokens is None and bool(max_tokens)
        return Job([size], [jobs], instructions=instruction_tokens, output_guessed=guessed)

    @staticmethod
    def from_rows(
        rows: Iterable[Row],
        *,
        base_url: str = "",
        output_tokens: int | None = None,
        survey: bool = False,
    ) -> Job:
        """Read the rows once. Of `base_url` only the host matters: it tells how the provider charges.

        With `survey`, also look for what the rows have in common, so that a plan can say which switch would help.
        """
        if output_tokens is not None:
            check_count("output_tokens", output_tokens, MAX_TOKENS, least=0)
        host = _host(base_url)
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

    def with_rows(self, order: Sequence[int], lines: Sequence[int]) -> Job:
        counts = Counter(order)
        return replace(self, order=order, lines=lines, counts=[counts[place] for place in range(len(self.sizes))])

    def at_density(self, chars_per_token: float) -> Job:
        """For text that a tokenizer cuts finer or coarser than prose."""
        if not 0.1 <= chars_per_token <= 100:
            raise InputError(f"`chars_per_token` must be a number from 0.1 to 100, not {chars_per_token!r}.")

        def recount(size: Size) -> Size:
            prompt = ceil(size.request.characters / chars_per_token) + size.request.attached
            return replace(size, request=replace(size.request, prompt=prompt))

        return self.resized(recount)

    def resized(self, change: Callable[[Size], Size]) -> Job:
        return replace(self, sizes=[change(size) for size in self.sizes])


def with_prompt(request: Request, tokens: int) -> Request:
    """The same request, with a prompt of plain text of that size."""
    characters = tokens * BYTES_PER_TOKEN
    return replace(request, prompt=tokens, characters=characters, text_bytes=characters, attached=0)


def _host(base_url: str) -> str:
    if provider := PROVIDERS.get(base_url.lower()):
        base_url = provider.base_url or "".join(f"https://{host.replace('*', 'any')}" for host in provider.hosts[:1])
    elif base_url and "://" not in base_url:
        raise InputError(f"`base_url` must be a URL or one of {', '.join(PROVIDERS)}.")
    return "/".join((base_url or ANY_HOST).split("/")[:3])


def _size(request: Request, output: int | None) -> Size:
    if request.max_tokens and request.max_tokens > MAX_TOKENS:
        request = replace(request, max_tokens=MAX_TOKENS)
    if output is None:
        return Size(request, _UNTAUGHT.expected_output(request))
    return Size(request, output if request.max_tokens is None else min(output, request.max_tokens))
