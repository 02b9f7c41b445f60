"""Prompt caching. Anthropic caches up to the blocks that are marked; OpenAI caches any long prompt, in steps."""

from collections import OrderedDict
from collections.abc import Iterator

from paceline.quota import MINUTE
from paceline.sandbox.calls import CHARACTERS_PER_TOKEN, Call

SHORTEST = 1024  # tokens
STEP = 128  # tokens
LIFETIME = 5 * MINUTE  # from the last use
MAX_ENTRIES = 200_000


class PrefixCache:
    def __init__(self) -> None:
        self._expiries: OrderedDict[int, int] = OrderedDict()

    def look_up(self, call: Call, now: int) -> list[int]:
        """Note on the call what it reads and writes. Returns the entries to `keep` once its response begins."""
        if call.api == "embeddings" or call.prompt < SHORTEST:
            return []
        entries = []
        for key, tokens, stored in _marked_prefixes(call) if call.api == "messages" else _stepped_prefixes(call):
            if tokens < SHORTEST:
                continue
            if self._expiries.get(key, 0) > now:
                call.cached, call.cache_written = tokens, 0
            elif not stored:
                continue
            elif call.api == "messages":
                call.cache_written = tokens - call.cached
            entries.append(key)
        return entries

    def keep(self, entries: list[int], now: int) -> None:
        for key in entries:
            self._expiries[key] = now + LIFETIME
            self._expiries.move_to_end(key)
        while len(self._expiries) > MAX_ENTRIES:
            self._expiries.popitem(last=False)


def _marked_prefixes(call: Call) -> Iterator[tuple[int, int, bool]]:
    """Any block up to the last mark may be a hit, but only the marked ones are stored."""
    last = max((index for index, block in enumerate(call.blocks) if block.marked), default=-1)
    key, tokens = hash(call.body.model), 0
    for block in call.blocks[: last + 1]:
        key, tokens = hash((key, block.role, block.text)), tokens + block.tokens
        yield key, tokens, block.marked


def _stepped_prefixes(call: Call) -> Iterator[tuple[int, int, bool]]:
    text = "".join(block.text for block in call.blocks)
    key, stride = hash(call.body.model), STEP * CHARACTERS_PER_TOKEN
    for step in range(min(call.prompt // STEP, len(text) // stride)):
        key = hash((key, text[step * stride : (step + 1) * stride]))
        yield key, (step + 1) * STEP, True
