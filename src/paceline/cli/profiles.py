"""`paceline profiles`: published limits."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from paceline.cli.shared import Json, print_json, print_table
from paceline.profiles_file import all_profiles, find_profile, profiles_path
from paceline.providers.profiles import USUAL_CELLS, Profile, cell_name
from paceline.quota import Cap

UNPUBLISHED, UNCAPPED = "not published", "no limit"


def command(name: str | None = None, /, *, json: Json = False) -> None:
    """List published limits, or show one profile with its date and source.

    Parameters
    ----------
    name
        The profile to show.
    """
    if name is not None:
        profile = find_profile(name)
        return print_json(_as_json(profile)) if json else print(*_describe(profile), sep="\n")
    profiles = all_profiles().values()
    if json:
        return print_json([_as_json(profile) for profile in profiles])
    print_table(["profile", *USUAL_CELLS, "date", "other limits"], map(_row, profiles))
    return print(
        f"\n? is {UNPUBLISHED}: neither zero nor unlimited. `paceline profiles NAME` says where to read the limits."
        f"\nAdd your own in {profiles_path()}."
    )


def _cells(profile: Profile) -> dict[str, int | str]:
    """The usual four, then any others. One that the provider splits by direction is left to its parts."""
    cells: dict[str, int | str] = dict.fromkeys(profile.unpublished, UNPUBLISHED)
    cells |= dict.fromkeys(profile.uncapped, UNCAPPED)
    return cells | {cell_name(cap, profile.caps): cap.amount for cap in profile.caps}


def _row(profile: Profile) -> list[str]:
    cells = {name: f"{cell:,}" if isinstance(cell, int) else cell for name, cell in _cells(profile).items()}
    usual = [cells.pop(name, "split").replace(UNPUBLISHED, "?") for name in USUAL_CELLS]
    others = ", ".join(f"{amount} {name}" for name, amount in cells.items())
    return [profile.name, *usual, profile.date or "undated", others]


def _describe(profile: Profile) -> Iterator[str]:
    yield f"{profile.name}: {profile.title}" if profile.title else profile.name
    lines = [(cell_name(cap, profile.caps), _with_mechanism(profile, cap)) for cap in profile.caps]
    lines += [(name, cell) for name, cell in _cells(profile).items() if isinstance(cell, str)]
    lines += [("models", ", ".join(profile.models)), ("date", profile.date or "undated")]
    lines += [("source", profile.source), ("note", profile.note)]
    yield from (f"  {label:<11}{text}" for label, text in lines if text)


def _documented(profile: Profile, cap: Cap) -> bool:
    return profile.documented and cap.mechanism is not None


def _with_mechanism(profile: Profile, cap: Cap) -> str:
    evidence = "documented" if _documented(profile, cap) else "assumed"
    return f"{replace(cap, mechanism=cap.mechanism or 'sliding')} ({evidence})" if cap.window else str(cap)


def _as_json(profile: Profile) -> dict[str, Any]:
    limits = [
        {"limit": cap.name, "mechanism": cap.mechanism or "sliding", "documented": _documented(profile, cap)}
        if cap.window
        else {"limit": cap.name}
        for cap in profile.caps
    ]
    facts = {name: getattr(profile, name) for name in ("name", "title", "provider", "models", "date", "source", "note")}
    return facts | {"cells": _cells(profile), "limits": limits}
