"""What the rows of a file have in common, judged by the same rules that the switches use on live calls."""

from array import array

from paceline.jobs import Row
from paceline.providers.model import Request
from paceline.savings.embeddings import inputs_of, options_of
from paceline.savings.identity import Body, is_cacheable, is_repeatable, read_body
from paceline.savings.prefixes import SHORTEST, prefixes_of
from paceline.savings.turns import trim

NEW, SAMPLED_REPEAT, REPEAT = range(3)

_MOST_PREFIXES = 200_000


class Survey:
    """Each array has an entry for each row. A body is decoded only where a switch might apply to it."""

    def __init__(self) -> None:
        self.repeats = bytearray()
        self.shared = array("I")  # tokens at the start of the prompt that an earlier row also had
        self.inputs = array("I")  # to embed; 0 where the row cannot be merged
        self.parties = array("q")  # equal for rows that may be merged with each other
        self.least = array("f")  # the share of the prompt that is left once every old turn is dropped
        self._bodies: set[int] = set()
        self._prefixes: set[bytes] = set()

    def see(self, row: Row, request: Request) -> None:
        seen = (digest := hash((row.url, row.body))) in self._bodies
        self._bodies.add(digest)
        long, has_history, embeds = (
            request.prompt >= SHORTEST,
            row.body.count(b'"role"') > 2,
            request.api == "embeddings",
        )
        body = (read_body(row.body) if seen or long or has_history or embeds else None) or {}

        cacheable = seen and body and is_cacheable(request, body)
        self.repeats.append(NEW if not cacheable else REPEAT if is_repeatable(request, body) else SAMPLED_REPEAT)
        self.shared.append(self._shared_prefix(request, body) if long else 0)
        trimmed = trim(request.api, body, 1) if has_history else None
        self.least.append(min(1, trimmed.tokens / max(1, request.prompt)) if trimmed else 1)
        inputs = inputs_of(request, body) if embeds else []
        self.inputs.append(len(inputs))
        self.parties.append(hash((row.url, options_of(body, inputs))) if inputs else 0)

    def _shared_prefix(self, request: Request, body: Body) -> int:
        if len(self._prefixes) > _MOST_PREFIXES:
            self._prefixes.clear()
        prefixes = prefixes_of(request, body)
        shared = max((prefix.tokens for prefix in prefixes if prefix.digest in self._prefixes), default=0)
        self._prefixes.update(prefix.digest for prefix in prefixes)
        return min(shared, request.prompt)
