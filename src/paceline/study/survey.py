"""What the rows of a file have in common, judged by the same rules that the switches use on live calls."""

from array import array

from paceline.jobs import Row
from paceline.providers.model import Request
from paceline.savings.embeddings import inputs_of, options_of
from paceline.savings.identity import is_cacheable, is_repeatable, meaning, read_body
from paceline.savings.prefixes import prefixes_of
from paceline.savings.turns import trim

NEW, SAMPLED_REPEAT, REPEAT = range(3)

_MOST_PREFIXES = 200_000
_HISTORIES = ("messages", "input", "contents")


class Survey:
    """Each array has an entry for each row."""

    def __init__(self) -> None:
        self.repeats = bytearray()
        self.shared = array("I")  # tokens at the start of the prompt that an earlier row also had
        self.inputs = array("I")  # to embed; 0 where the row cannot be merged
        self.parties = array("q")  # equal for rows that may be merged with each other
        self.least = array("f")  # the share of the prompt that is left once every old turn is dropped
        self._bodies: set[int] = set()
        self._prefixes: set[bytes] = set()

    def see(self, row: Row, request: Request) -> None:
        body = read_body(row.body) or {}
        repeat = NEW
        if body and is_cacheable(request, body):
            if (digest := hash((row.url, meaning(row.body)))) in self._bodies:
                repeat = REPEAT if is_repeatable(request, body) else SAMPLED_REPEAT
            self._bodies.add(digest)
        self.repeats.append(repeat)

        shared = 0
        if len(self._prefixes) > _MOST_PREFIXES:
            self._prefixes.clear()
        for prefix in prefixes_of(request, body):
            if prefix.digest in self._prefixes:
                shared = min(prefix.tokens, request.prompt)
            self._prefixes.add(prefix.digest)
        self.shared.append(shared)

        has_history = any(isinstance(turns := body.get(name), list) and len(turns) > 2 for name in _HISTORIES)
        trimmed = trim(request.api, body, 1) if has_history else None
        self.least.append(min(1, trimmed.tokens / max(1, request.prompt)) if trimmed else 1)

        inputs = inputs_of(request, body)
        self.inputs.append(len(inputs))
        self.parties.append(hash((row.url, options_of(body, inputs))) if inputs else 0)
