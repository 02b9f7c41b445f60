"""Where a call goes, and with which key. A request chooses among the configured upstreams, and never names a host."""

import fnmatch
import re
from contextlib import nullcontext
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec.structs import replace

from paceline import savings
from paceline.errors import InputError
from paceline.gateway.access import KEY_HEADERS, without_query_key
from paceline.gateway.config import Config, UpstreamConfig, blaming, secret
from paceline.gateway.rejection import RejectionError
from paceline.gateway.tally import Tally
from paceline.governor.pacer import Pacer
from paceline.providers import PROVIDERS, provider_for, read_request
from paceline.providers.prompts import read_body
from paceline.savings.rules import parse_targets

RESERVED = ("paceline", "healthz", "metrics", "v1", "v1beta", "v2")  # paths that mean something else
SHORTEST_KEY = 8  # a shorter one is a stand-in, such as "ollama"

_CLIMBS = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")


def split_base(url: str) -> SplitResult:
    """An upstream's URL. The error does not quote it, since it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return parts
    except ValueError:
        pass
    raise InputError("expected an http:// or https:// URL with no password in it, such as https://api.openai.com/v1.")


class Upstream:
    def __init__(self, name: str, own: UpstreamConfig, config: Config, tally: Tally, saved: savings.Tally) -> None:
        key = f"upstreams.{name}"
        if name in RESERVED:
            raise InputError(f"{key}: /{name} already means something. Choose another name.")
        with blaming(f"{key}.url"):
            base = split_base(_base_url(name, own))
            if base.port == config.port and base.hostname in ("localhost", config.host):
                raise InputError("that is this gateway's own address. Name the provider's, or choose another port.")
        self.name, self.origin, self._query = name, f"{base.scheme}://{base.netloc}", base.query
        self._path = base.path.rstrip("/")
        tails = "|".join(re.escape(self._path[slash.start() :]) for slash in re.finditer("/", self._path))
        self._repeated = re.compile(f"^(?:{tails})(?![^/?])")
        self._key = own.key_env and secret(f"{key}.key_env", own.key_env)
        self._key_header, self._provider = own.key_header.lower(), provider_for(base.netloc)
        self.serves = re.compile("|".join(map(fnmatch.translate, own.models))).match if own.models else None
        with blaming(f"{key}.profile"):
            self.pacer = Pacer(
                limits=own.limits,
                profile=own.profile,
                share=own.share,
                account=own.account,
                store=config.store,
                on_refusal=lambda pool, refusal: tally.refused(name, pool, refusal.kind, by_provider=True),
            )
        self.send = savings.with_savings(self.pacer, config.savings, saved)

    def url(self, target: str) -> str:
        """The base URL and the target, with a part that both have, such as /v1, written once."""
        query = self._query and ("&" if "?" in target else "?") + self._query
        return f"{self.origin}{self._path}{self._repeated.sub('', target, 1)}{query}"

    def address(self, target: str, headers: dict[str, str], *, chosen: bool) -> str:
        """The URL to call, with `headers` changed to carry the right key.

        A caller's own key goes only to an upstream that the caller has `chosen`, not where a model's name leads.
        """
        if chosen and not self._key:
            return self.url(target)
        for name in KEY_HEADERS:
            headers.pop(name, None)
        url = self.url(without_query_key(target)[0])
        if self._key:
            name = self._key_header or self._usual_key_header(url, headers)
            headers[name] = f"Bearer {self._key}" if name == "authorization" else self._key
        return url

    def without_key(self, error: bytes) -> bytes:
        """Some providers quote a key that they reject. The length stays, since the headers state it."""
        key = self._key.encode()
        return error.replace(key, b"*" * len(key)) if len(key) >= SHORTEST_KEY else error

    def _usual_key_header(self, url: str, headers: dict[str, str]) -> str:
        if self._provider.name == "generic":
            return "x-api-key" if "anthropic-version" in headers else "authorization"
        imitates_openai = "/openai/" in url or "/chat/completions" in url
        return "authorization" if imitates_openai and self._provider.name != "azure" else self._provider.key_header


class Routes:
    def __init__(self, config: Config, tally: Tally, saved: savings.Tally) -> None:
        configured, config = config.upstreams, replace(config, savings=_with_named_upstreams(config))
        with blaming("store") if config.store else nullcontext():
            Pacer(store=config.store)  # so that no upstream is blamed for it
        self.upstreams = {name: Upstream(name, own, config, tally, saved) for name, own in configured.items()}
        defaults = [
            name for name, own in configured.items() if own.default or (len(configured) == 1 and not own.models)
        ]
        if len(defaults) > 1:
            raise InputError(f"upstreams.{defaults[1]}.default: '{defaults[0]}' is the default already.")
        self.default = self.upstreams[defaults[0]] if defaults else None
        self._by_model = [upstream for upstream in self.upstreams.values() if upstream.serves]

    def choose(self, target: str, headers: dict[str, str], body: bytes) -> tuple[Upstream, str]:
        """The upstream, by prefix, else by model, else the default; and the URL there."""
        if _CLIMBS.search(unquote(target.partition("?")[0])):
            raise RejectionError(400, "invalid_path", "A path may not climb with '..'.")
        prefix, _, rest = target[1:].partition("/")
        if upstream := self.upstreams.get(prefix):
            return upstream, upstream.address(f"/{rest}", headers, chosen=True)
        upstream = (self._by_model and self._serving(target, headers, body)) or self.default
        if upstream is None:
            prefixes = ", ".join(f"/{name}/" for name in self.upstreams)
            raise RejectionError(
                404, "no_upstream", f"No upstream takes this call. Start the path with one of {prefixes}."
            )
        return upstream, upstream.address(target, headers, chosen=upstream is self.default)

    def _serving(self, target: str, headers: dict[str, str], body: bytes) -> Upstream | None:
        request = read_request("POST", f"http://gateway{target}", headers, body)
        model = (request and request.model) or read_body(body)[0].model or ""  # counting tokens spends no quota
        return next((upstream for upstream in self._by_model if upstream.serves and upstream.serves(model)), None)


def _base_url(name: str, own: UpstreamConfig) -> str:
    return own.url or (name in PROVIDERS and PROVIDERS[name].base_url) or ""


def _with_named_upstreams(config: Config) -> savings.Savings:
    """A spill-over such as 'llama at local' may name a configured upstream, and then has its URL, key and limits."""
    targets = parse_targets(config.savings.spill)
    for place, target in enumerate(targets):
        if target.upstream and (own := config.upstreams.get(target.upstream)) and own.url + own.key_env:
            url, variable = _base_url(target.upstream, own), target.key_variable or own.key_env or None
            targets[place] = savings.Target(target.model, url, variable, (*own.limits, *target.limits), target.asked)
    return replace(config.savings, spill=targets)
