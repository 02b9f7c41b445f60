"""Which books a line's calls touch, and which caps it obeys in each."""

from urllib.parse import quote, unquote

from msgspec.structs import replace

from paceline.governor.book import Book
from paceline.quota import PER_MODEL, Cap

type Caps = tuple[Cap, ...]
FROM_KEY = "key-"  # an account that is known only by a digest of its key


class Terms:
    """Fixed caps under one key. The last key is always the narrowest scope, which names the line."""

    def __init__(self, key: str, caps: Caps) -> None:
        self.keys: tuple[str, ...] = (key,)
        self._caps: tuple[Caps, ...] = (caps,)

    def caps(self, books: list[Book]) -> tuple[Caps, ...]:
        """The same object, for as long as nothing changes."""
        return self._caps

    def moved(self, account: str) -> Terms:
        return self


class PoolTerms(Terms):
    """An account, perhaps one of its callers, and one of its pools."""

    def __init__(
        self, place: tuple[str, str, str], model: str, limits: Caps, share: float, caller: tuple[str, Caps] | None
    ) -> None:
        self._given = place, model, limits, share, caller
        host, self.account, group = place
        self.keys = (key_of(host, self.account), key_of(host, self.account, group or "-"))
        self._share = share
        self._account_caps = tuple(cap for cap in limits if not cap.model and cap.origin == "declared")
        names = (PER_MODEL, model.lower(), group.lower())
        self._pool_caps = tuple(
            cap for cap in limits if cap not in self._account_caps and (cap.model.lower() or PER_MODEL) in names
        )
        self._caller_caps: tuple[Caps, ...] = ()
        if caller and caller[1]:
            name, own = caller
            for_model = tuple(cap for cap in own if cap.model.lower() in names and cap.model)
            self._caller_caps = (tuple(cap for cap in own if not cap.model), for_model)
            self.keys = (self.keys[0], key_of("caller", name), key_of("caller", name, group or "-"), self.keys[1])
        self._shown: Caps | None = None

    def caps(self, books: list[Book]) -> tuple[Caps, ...]:
        knowledge = books[-1].knowledge
        shown = tuple([gauge.cap for gauge in knowledge.gauges.values()]) if knowledge else ()
        if shown != self._shown:
            overridden = {(cap.unit, cap.window) for cap in shown}
            pool = [
                cap for cap in self._pool_caps if cap.origin == "declared" or (cap.unit, cap.window) not in overridden
            ]
            if self._share < 1:  # the gauges count everyone's calls, so our share needs meters of its own
                pool += [
                    cap if cap.mechanism == "bucket" else replace(cap, mechanism=None) for cap in shown if cap.amount
                ]
            account = tuple(self._adjusted(cap, shown) for cap in self._account_caps)
            self._caps = (account, *self._caller_caps, tuple(self._adjusted(cap, shown) for cap in pool))
            self._shown = shown
        return self._caps

    def moved(self, account: str) -> PoolTerms:
        (host, _, group), *rest = self._given
        return PoolTerms((host, account, group), *rest)  # type: ignore[arg-type]

    def _adjusted(self, cap: Cap, shown: Caps) -> Cap:
        """A declared cap that the headers also show, as a bucket, is that bucket. And only our share is ours."""
        if cap.mechanism is None and Cap(cap.unit, cap.amount, cap.window, "bucket", origin="learned") in shown:
            cap = replace(cap, mechanism="bucket")
        return replace(cap, amount=max(1, int(cap.amount * self._share + 1e-9)))


def key_of(*parts: str) -> str:
    return "/".join(quote(part, safe=":@", errors="backslashreplace") for part in parts)


def parts_of(key: str) -> list[str]:
    return [unquote(part) for part in key.split("/")]
