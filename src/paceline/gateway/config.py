"""What a gateway is told, and the TOML file that says it. An error names the key at fault."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from paceline.errors import InputError
from paceline.governor.pacer import Pacer
from paceline.providers import PROVIDERS
from paceline.quota import parse_limits
from paceline.savings import Savings

VERSION = 1
MEGABYTE = 1 << 20

Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(ge=0)]


class UpstreamConfig(Struct, frozen=True):
    url: str = ""  # a known provider's name is enough
    key_env: str = ""  # without it, callers bring their own key
    key_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]*$")] = ""
    models: tuple[str, ...] = ()
    default: bool = False
    limits: tuple[str, ...] = ()
    profile: str | None = None
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    account: Annotated[str, Meta(min_length=1, max_length=200)] | None = None


class CallerConfig(Struct, frozen=True):
    token_env: str
    limits: tuple[str, ...] = ()


class Config(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    allowed_hosts: tuple[str, ...] = ()
    store: str | None = None
    max_wait: Seconds | None = None
    drain: Seconds = 25.0  # under the 30 s that Kubernetes allows before it kills
    max_calls: Positive = 10_000
    max_body_mb: Positive = 64
    max_queued_mb: Positive = 512
    upstreams: dict[str, UpstreamConfig] = {}
    callers: dict[str, CallerConfig] = {}
    savings: Savings = msgspec.field(default_factory=Savings)


def read_config(path: Path) -> Config:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    with blaming(str(path)):
        if (version := table.pop("version", VERSION)) != VERSION:
            raise InputError(f"version: this Paceline reads version {VERSION}, not {version!r}.")
        table["upstreams"] = _convert_each(table.get("upstreams", {}), UpstreamConfig, "upstreams")
        table["callers"] = _convert_each(table.get("callers", {}), CallerConfig, "callers")
        with blaming("savings"):
            if not isinstance(switches := table.pop("savings", {}), dict):
                raise InputError("expected a table, headed [savings].")
            savings = Savings.from_table(switches)
        return replace(_convert(table, Config), savings=savings)


def overridden(
    config: Config, limits: Sequence[str], profile: str | None, share: float, account: str | None = None, **flags: Any
) -> Config:
    """With what the command line sets. Its limits, profile, share and account apply to each upstream."""
    Pacer(limits=limits, profile=profile, share=share, account=account, store="memory")  # so that no key is blamed
    given = {name: value for name, value in flags.items() if value is not None}
    checked = _convert(given, Config, "--")
    known = {name: UpstreamConfig() for name, provider in PROVIDERS.items() if provider.base_url}
    upstreams = {
        name: replace(
            own,
            limits=(*own.limits, *limits),
            profile=profile or own.profile,
            share=min(share, own.share),
            account=account or own.account,
        )
        for name, own in (config.upstreams or known).items()
    }
    return replace(config, upstreams=upstreams, **{name: getattr(checked, name) for name in given})


@contextmanager
def blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def secret(key: str, variable: str) -> str:
    """The key or token in an environment variable."""
    value = os.environ.get(variable, "").strip()
    if value and value.isascii() and value.isprintable():
        return value
    if value:
        raise InputError(f"{key}: ${variable} holds a character that cannot go in a header.")
    if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable):
        raise InputError(f"{key}: the environment variable {variable} is not set.")
    raise InputError(f"{key}: give the name of an environment variable that is set, not the secret itself.")


def _convert_each[Table: Struct](tables: Any, kind: type[Table], key: str) -> dict[str, Table]:
    if not isinstance(tables, dict):
        raise InputError(f"{key}: write a table for each, headed [{key}.NAME].")
    for name in tables:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise InputError(f"{key}.{name}: a name is up to 64 letters, digits, '-' and '_'.")
        if not isinstance(tables[name], dict):
            raise InputError(f"{key}.{name}: expected a table, headed [{key}.NAME].")
    return {name: _convert(table, kind, f"{key}.{name}.") for name, table in tables.items()}


def _convert[Table: Struct](table: dict[str, Any], kind: type[Table], prefix: str = "") -> Table:
    """Field by field, because msgspec's own messages leave out the keys of a mapping."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    values = {}
    for name, value in table.items():
        with blaming(prefix + (name.replace("_", "-") if prefix == "--" else name)):
            if name not in fields:
                close = get_close_matches(name.lower(), fields, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(fields)}."
                raise InputError(f"unknown key. {hint}")
            lone = isinstance(value, str) and fields[name].type == tuple[str, ...]
            try:
                values[name] = msgspec.convert([value] if lone else value, fields[name].type)
            except msgspec.ValidationError as error:
                raise InputError(f"{error}.") from None
            if name == "limits":
                parse_limits(values[name])
    for name, field in fields.items():
        if field.required and name not in values:
            raise InputError(f"{prefix}{name}: this key is missing.")
    return kind(**values)
