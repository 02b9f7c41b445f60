"""Who may use the gateway, and which credentials may leave it."""

import base64
import hashlib
import ipaddress
import re
from urllib.parse import unquote

from paceline.errors import InputError
from paceline.gateway.config import Config, secret
from paceline.gateway.rejection import RejectionError
from paceline.governor.exchange import Caller

TOKEN_HEADER = "x-paceline-token"
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")  # where SDKs put a key; so is `?key=`

_PORT = re.compile(r":\d+$")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def without_query_key(target: str) -> tuple[str, str]:
    """A request target less its `key` parameter, and that key."""
    path, _, query = target.partition("?")
    if "key=" not in query:
        return target, ""
    pairs = query.split("&")
    keys = [unquote(pair.removeprefix("key=")) for pair in pairs if pair.startswith("key=")]
    rest = "&".join(pair for pair in pairs if not pair.startswith("key="))
    return f"{path}?{rest}" if rest else path, keys[0] if keys else ""


def _digest(token: str) -> bytes:
    """Tokens are looked up by digest, so that the time a look-up takes says nothing about them."""
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


class Access:
    def __init__(self, config: Config, token: str = "") -> None:
        self.callers: dict[bytes, Caller] = {}  # by their tokens' digests
        tokens: list[tuple[str, str, tuple[str, ...]]] = [("default", token.strip(), ())] if token.strip() else []
        tokens += [
            (name, secret(f"callers.{name}.token_env", caller.token_env), caller.limits)
            for name, caller in config.callers.items()
        ]
        for name, token, limits in tokens:
            if twin := self.callers.get(_digest(token)):
                raise InputError(f"callers.{name}.token_env: '{twin.name}' has the same token. Give each its own.")
            self.callers[_digest(token)] = Caller(name, limits, token_digest=_digest(token))
        local = is_loopback(config.host)
        if not local and not tokens:
            raise InputError(
                f"The gateway will not listen on '{config.host}' without a token, since anyone who can reach it could "
                "spend the quota. Set $PACELINE_TOKEN, or name callers in the file."
            )
        self._hosts = {"127.0.0.1", "localhost", *(_PORT.sub("", host.lower()) for host in config.allowed_hosts)}
        self._any_host = not local and not config.allowed_hosts  # its names are unknown, and the token guards it

    def check_site(self, headers: dict[str, str], *, linkable: bool) -> None:
        """Turn away what a browser sends for another site. A `linkable` page may be opened from a link."""
        host = headers.get("host", "").lower()
        name = _PORT.sub("", host)
        if not (self._any_host or name in self._hosts or is_loopback(name)):
            raise RejectionError(403, "host_not_allowed", "This Host is not the gateway's. Add it to allowed_hosts.")
        foreign = "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}")
        embedded = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")  # an image has no Origin
        if foreign or (embedded and not linkable):
            raise RejectionError(403, "origin_not_allowed", "The gateway does not answer other sites' web pages.")

    def identify(self, headers: dict[str, str], target: str) -> tuple[Caller | None, str]:
        """The caller, and the target to go on with. Tokens are taken out of both the headers and the target."""
        offered = headers.pop(TOKEN_HEADER, "")
        if not self.callers:
            return None, target
        caller = self.callers.get(_digest(offered)) if offered else None
        for name in KEY_HEADERS:
            if name in headers and (named := self.callers.get(_digest(_credential(headers[name])))):
                del headers[name]
                caller = caller or named
        bare, key = without_query_key(target)
        if key and (named := self.callers.get(_digest(key))):
            caller, target = caller or named, bare
        if caller is None:
            message = f"This gateway needs one of its tokens, as the API key or in the {TOKEN_HEADER} header."
            raise RejectionError(401, "invalid_token", message, {"www-authenticate": 'Basic realm="Paceline"'})
        return caller, target


def _credential(value: str) -> str:
    """A bare key, a bearer token, or the password that a browser asked for."""
    scheme, _, rest = value.partition(" ")
    if scheme.lower() != "basic":
        return rest if scheme.lower() == "bearer" else value
    try:
        return base64.b64decode(rest).decode().partition(":")[2]
    except ValueError:
        return ""
