"""Published limits, as dated data. They are starting values: what a response says overrides them."""

import datetime
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from paceline.errors import InputError
from paceline.providers.catalog import PROVIDERS
from paceline.providers.model import Metering, Reading, Rule
from paceline.quota import DAY, HOUR, MINUTE, MONTH, SECOND, Cap, parse_limits
from paceline.quota.durations import spell_window

FORMAT = 1
USUAL_CELLS = ("rpm", "rpd", "tpm", "tpd")

_UNIT_LETTERS = {"requests": "r", "tokens": "t", "uncached_tokens": "t", "input_tokens": "it", "output_tokens": "ot"}
_WINDOW_LETTERS = {SECOND: "s", MINUTE: "m", HOUR: "h", DAY: "d", MONTH: "mo"}


class Profile(Struct, frozen=True):
    """One row of a provider's table of limits. A cell that it lacks is not published, and is not enforced."""

    name: str
    provider: str
    caps: tuple[Cap, ...]
    metering: Metering
    title: str = ""
    date: str = ""  # of the copy that the figures come from; empty if it bore none
    source: str = ""
    documented: bool = False  # the provider itself states the mechanisms that the caps name
    uncapped: tuple[str, ...] = ()  # cells that the provider says have no limit
    models: tuple[str, ...] = ()  # patterns; none means every model
    free: bool = False
    note: str = ""

    @property
    def unpublished(self) -> tuple[str, ...]:
        """The usual cells of which the provider says nothing."""
        cells = [cell_name(cap) for cap in self.caps] + list(self.uncapped)
        return tuple(usual for usual in USUAL_CELLS if not any(cell.endswith(usual) for cell in cells))

    def covers(self, model: str) -> bool:
        return not self.models or any(fnmatchcase(model.lower(), pattern.lower()) for pattern in self.models)


class _Table(Struct, forbid_unknown_fields=True):
    """A profile as TOML writes it."""

    limits: str | list[str] = []
    provider: str = "generic"
    title: str = ""
    date: str = ""
    source: str = ""
    mechanism: Literal["documented", "assumed"] = "assumed"
    charge: Rule | None = None
    uncapped: tuple[Literal["rpm", "rpd", "tpm", "tpd"], ...] = ()
    models: tuple[str, ...] = ()
    free: bool = False
    note: str = ""


def cell_name(cap: Cap, beside: Iterable[Cap] = ()) -> str:
    """As providers abbreviate a cap: `rpm`, `tpd`, `otpm`. Beside an uncached cap, the whole count is `total_tpm`."""
    if cap.unit == "concurrent":
        return "concurrent"
    name = f"{_UNIT_LETTERS[cap.unit]}p{_WINDOW_LETTERS.get(cap.window) or spell_window(cap.window)}"
    twin = any(other.unit == "uncached_tokens" and other.window == cap.window for other in beside)
    return f"total_{name}" if twin and cap.unit == "tokens" else name


def read_profiles(toml: str) -> dict[str, Profile]:
    """The profiles in a TOML document, one to a table."""
    try:
        tables = tomllib.loads(toml)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"The profiles are not valid TOML: {error}.") from None
    if (version := tables.pop("version", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise InputError(f"The profiles are in format {version!r}, and this Paceline reads {FORMAT}. Upgrade Paceline.")
    profiles: dict[str, Profile] = {}
    for name, table in tables.items():
        profile = _read_profile(name, table)
        if profiles.setdefault(profile.name, profile) is not profile:
            raise InputError(f"The profile {profile.name!r} is there twice: letter case does not tell names apart.")
    return profiles


@cache
def published_profiles() -> Mapping[str, Profile]:
    return read_profiles(files("paceline.providers").joinpath("profiles.toml").read_text("utf-8"))


def choose_profile(name: str, profiles: Mapping[str, Profile]) -> Profile:
    wanted = str(name).strip().lower()
    if profile := profiles.get(wanted):
        return profile
    near = [known for known in profiles if wanted and wanted in known] or get_close_matches(wanted, profiles)
    hint = f" Did you mean {' or '.join(near[:4])}?" if near else ""
    raise InputError(f"Unknown profile {name!r:.100}.{hint} `paceline profiles` lists them all.")


def assumed_caps(provider: str, model: str, readings: Iterable[Reading]) -> tuple[Cap, ...]:
    """The caps that no header shows, taken from the published row that the shown ones match.

    Where several rows match, only the caps that they all share.
    """
    shown = list(readings)
    candidates = []
    for profile in published_profiles().values():
        if profile.provider != provider:
            continue
        # A header that the row has no cell for says nothing either way.
        cells = [(reading, caps) for reading in shown if (caps := _comparable(reading, profile.caps))]
        matches = [{cap for cap in caps if cap.amount == reading.limit} for reading, caps in cells]
        if all(matches) and len(matches) >= (1 if profile.covers(model) else 2):
            candidates.append([cap for cap in profile.caps if not any(cap in match for match in matches)])
    return tuple(cap for cap in candidates[0] if all(cap in row for row in candidates)) if candidates else ()


def _comparable(reading: Reading, caps: Iterable[Cap]) -> list[Cap]:
    letter = _UNIT_LETTERS.get(reading.unit)
    return [cap for cap in caps if _UNIT_LETTERS.get(cap.unit) == letter and reading.window in (None, cap.window)]


def _read_profile(name: str, written: object) -> Profile:
    if not isinstance(written, dict):
        raise InputError(f"`{name}` stands outside any profile. Begin each profile with its name: [my-plan].")
    if isinstance(written.get("date"), datetime.date):
        written["date"] = written["date"].isoformat()
    try:
        table = msgspec.convert(written, _Table)
        caps = tuple(replace(cap, origin="published") for cap in parse_limits(table.limits))
    except (msgspec.ValidationError, InputError) as error:
        dotted = any(isinstance(value, dict) for value in written.values())
        hint = ' A name with a dot needs quotes: ["my-plan-4.1"].' if dotted else ""
        raise InputError(f"In the profile {name!r}: {str(error).rstrip('.')}.{hint}") from None
    if not caps and not table.note:
        raise InputError(f'The profile {name!r} has no limits. Add some: limits = ["20 requests/min"].')
    provider = PROVIDERS.get(table.provider.lower())
    if provider is None:
        raise InputError(f"In the profile {name!r}, `provider` must be left out or be one of {', '.join(PROVIDERS)}.")
    return Profile(
        name=name.strip().lower(),
        provider=provider.name,
        caps=caps,
        metering=replace(provider.metering, rule=table.charge or provider.metering.rule),
        title=table.title,
        date=table.date,
        source=table.source,
        documented=table.mechanism == "documented",
        uncapped=table.uncapped,
        models=table.models,
        free=table.free,
        note=table.note,
    )
