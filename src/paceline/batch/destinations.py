"""Where each row goes. A key goes only to its provider's host, or to one that the user paired it with."""

import os
import re
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

from paceline.batch.options import Options
from paceline.errors import InputError
from paceline.profiles_file import find_profile
from paceline.providers import PROVIDERS, Provider, provider_for
from paceline.savings.portability import COMPATIBLE_PATHS

_VERSION = re.compile(r"/v\d\w*(?=/|$)")
_OPENAI_PATH = re.compile(r"(/v1)?/(chat/completions|completions|embeddings|responses)$")
_OPENAI_SCOPES = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class Destination(Struct, frozen=True):
    url: str
    host: str
    headers: dict[str, str]
    key_variable: str  # empty if no key is needed
    key: bytes  # empty too if that variable is not set

    def __repr__(self) -> str:
        return f"Destination({self.host})"


class Destinations:
    """`base_url` may be a provider's name. With neither it nor `provider`, a row goes to the maker of its format."""

    def __init__(self, options: Options) -> None:
        base_url, key_env = options.base_url, options.key_env
        provider = options.provider or _implied_by_profile(options)
        if base_url and base_url.lower() in PROVIDERS:
            base_url, provider = None, base_url
        self._provider = PROVIDERS.get(provider.lower()) if provider else None
        if provider and not self._provider:
            raise InputError(f"There is no provider called {provider!r}. Choose from: {', '.join(PROVIDERS)}.")
        self._base = None if base_url is None else _split(base_url, "The base URL")
        if key_env is not None and not _setting(key_env):  # not quoted: the likely mistake is to pass the key itself
            raise InputError("--key-env takes the name of an environment variable that is set, such as MY_API_KEY.")
        self._key_env = key_env
        self._headers = {name.strip().lower(): value.strip() for name, value in (options.headers or {}).items()}
        for name, value in self._headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not value.isprintable():
                raise InputError("A header is a name and one line of text, such as 'anthropic-beta: some-feature'.")
        self._key_host = ""
        self.find = lru_cache(maxsize=512)(self._find)

    def _find(self, path: str) -> Destination:
        maker = _maker(path)
        chosen = self._provider or maker
        base = self._base or _base_of(chosen)
        host = provider_for(base.netloc)
        owner, variable = self._key_for(base, host, maker)
        key = _setting(variable)
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"${variable} holds characters that no key has. Copy the key again.")

        headers = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "paceline"}
        if maker.name == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        if key:
            bearer = owner.key_header == "authorization" or (owner.name == "gemini" and maker.name == "openai")
            headers |= {"authorization": f"Bearer {key}"} if bearer else {owner.key_header: key}
        if variable == "OPENAI_API_KEY":
            headers |= {name: value for name, source in _OPENAI_SCOPES.items() if (value := _setting(source))}
        url = _join(base, host if self._base or host.hosts else chosen, path)
        return Destination(url, base.netloc, headers | self._headers, variable, key.encode())

    def _key_for(self, base: SplitResult, host: Provider, maker: Provider) -> tuple[Provider, str]:
        """The provider whose way of sending a key applies, and the variable that holds the key, if there is one."""
        if host.hosts and base.scheme != "https":
            raise InputError(f"{host.title} is reached over https. A key is never sent to it in the clear.")
        if self._key_env or self._headers:
            if self._key_host not in ("", base.netloc):
                raise InputError("The rows go to several hosts, so --key-env and --header need --base-url.")
            self._key_host = base.netloc
        if self._key_env:
            return host if host.hosts else self._provider or maker, self._key_env
        paired = (each for each in (maker, *PROVIDERS.values()) if _is_paired(each, base))
        for owner in (host, self._provider, *paired):
            if owner and _setting(owner.key_variable):
                return host if host.hosts else owner, owner.key_variable
        if host.llm and not self._headers.keys() & {"authorization", host.key_header}:
            return host, host.key_variable
        return host, ""


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _implied_by_profile(options: Options) -> str | None:
    """`--profile groq-free` alone means Groq, but never overrides an address that the user gave."""
    if not options.profile or options.base_url or _setting("OPENAI_BASE_URL"):
        return None
    name = find_profile(options.profile).provider
    return name if name in PROVIDERS and name != "generic" else None


def _maker(path: str) -> Provider:
    endpoint = path.partition("?")[0]
    if endpoint.endswith(("/messages", "/messages/count_tokens")) and "/threads/" not in endpoint:
        return PROVIDERS["anthropic"]
    return PROVIDERS["gemini" if endpoint.startswith("/v1beta/models/") else "openai"]


def _base_of(provider: Provider) -> SplitResult:
    if url := _setting(provider.base_url_variable) or provider.base_url:
        return _split(url, f"${provider.base_url_variable}")
    raise InputError(f"{provider.title} has no one address: give yours with --base-url.")


def _is_paired(provider: Provider, base: SplitResult) -> bool:
    """Whether the provider's own base-URL variable points at this server, as its SDK would have it."""
    try:
        return bool(_setting(provider.base_url_variable)) and _base_of(provider)[:2] == base[:2]
    except InputError:
        return False


def _split(url: str, what: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url.strip()
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{what} must look like https://host/v1 or http://localhost:8000, or name a provider.")
    if "@" in parts.netloc:
        raise InputError(f"{what} cannot hold a login. Use --key-env or --header.")
    return parts._replace(netloc=parts.netloc.lower())


def _join(base: SplitResult, provider: Provider, path: str) -> str:
    """The base may be written with or without /v1, and so may the row's path."""
    path, _, query = path.partition("?")
    prefix = base.path.rstrip("/")
    if not prefix and _OPENAI_PATH.match(path):
        prefix = COMPATIBLE_PATHS.get(provider.name) or urlsplit(provider.base_url).path or "/v1"
    if path.startswith(f"{prefix}/"):
        prefix = ""
    elif (version := _VERSION.match(path)) and version[0] != "/v1":
        prefix = re.sub(r"/v\d\w*$", "", prefix)
    elif version and re.search(r"/v\d\w*(/openai)?$|/deployments/[^/]+$|/endpoints/openapi$", prefix):
        path = path[version.end() :]
    query = "&".join(filter(None, [base.query, query]))
    return f"{base.scheme}://{base.netloc}{prefix}{path}{'?' * bool(query)}{query}"
