"""The checks on what `plan` and `simulate` are given."""

from typing import get_args

from paceline.errors import InputError
from paceline.profiles_file import find_profile
from paceline.providers.profiles import Profile

MAX_TOKENS = 10**9


def check_count(name: str, value: object, most: int, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"`{name}` must be a whole number from {least} to {most:,}, not {value!r}.")


def check_amount(name: str, value: object, most: float) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= most:
        raise InputError(f"`{name}` must be a number from 0 to {most:,}, not {value!r}.")


def check_choice(name: str, value: object, choices: object) -> None:
    """`choices` is a Literal type."""
    if value not in get_args(choices):
        raise InputError(f"`{name}` must be one of {', '.join(get_args(choices))}, not {value!r}.")


def as_profile(profile: str | Profile | None) -> Profile | None:
    return profile if profile is None or isinstance(profile, Profile) else find_profile(profile)


def no_limits(profile: Profile | None) -> InputError:
    """The error for a study of nothing."""
    if profile is None:
        return InputError("Name a profile (`paceline profiles` lists them), or a limit such as '20 requests/min'.")
    return InputError(f"{profile.name} has no published limits. {profile.note} Then give each one as a limit.")
