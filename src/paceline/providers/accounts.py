"""Whose quota a call spends. A key leaves this module only as a short digest."""

import base64
import re
from functools import lru_cache
from hashlib import sha256

import msgspec

from paceline.providers.model import Headers

ANONYMOUS = "anonymous"

_LONGEST_NAME = 128
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key", "apikey")
_OTHER_KEY_HEADER = re.compile(r"(api|auth|access|private|subscription|rapidapi)-?(key|token)$")
_ACCOUNT_HEADERS = ("openai-organization", "anthropic-organization-id")
_SIGNER = re.compile(r"Credential=([^/]+)/")  # an AWS signature differs on every call
_IDENTITY_CLAIMS = ("iss", "aud", "tid", "sub", "oid", "client_id")


def plain_name(text: str) -> str:
    """A name from outside, made fit for a ledger, a log or a terminal. Different names stay different."""
    if len(text) <= _LONGEST_NAME and text.isprintable():
        return text
    return "".join(filter(str.isprintable, text[: _LONGEST_NAME - 13])) + "~" + _digest(text)


def named_account(headers: Headers) -> str | None:
    """The account that a response says it was charged to."""
    for header in _ACCOUNT_HEADERS:
        if name := headers.get(header):
            return plain_name(name)
    return None


def key_account(headers: Headers, key_in_url: str = "") -> str:
    """The account of a request whose URL names none."""
    if project := headers.get("x-goog-user-project"):
        return plain_name(project)
    for header in _KEY_HEADERS:
        if key := headers.get(header):
            return _account_of(key)
    key = key_in_url or headers.get(_other_key_header(tuple(headers)))
    return _account_of(key) if key else ANONYMOUS


@lru_cache(maxsize=64)
def _other_key_header(names: tuple[str, ...]) -> str:
    return next(filter(_OTHER_KEY_HEADER.search, names), "")


@lru_cache(maxsize=256)
def _account_of(credential: str) -> str:
    signer = _SIGNER.search(credential)
    key = signer[1] if signer else credential.strip().rpartition(" ")[2]  # the same key under any scheme or header
    return "key-" + _digest(_token_holder(key) or key)


def _token_holder(key: str) -> str | None:
    """Who a JSON web token was issued to, which outlasts the token. It is not verified: an account is no login."""
    if not key.startswith("eyJ") or key.count(".") != 2:
        return None
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(key.split(".")[1] + "=="), type=dict)
    except ValueError, msgspec.DecodeError, RecursionError:
        return None
    holder = [claims.get(claim) for claim in _IDENTITY_CLAIMS]
    return repr(holder) if "exp" in claims and any(holder) else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
