"""The built-in profiles together with the user's own, which live in one TOML file."""

import os
from pathlib import Path

lazy from platformdirs import user_config_dir

from paceline.errors import InputError
from paceline.providers.profiles import Profile, choose_profile, published_profiles, read_profiles

MAX_BYTES = 2**20


def profiles_path() -> Path:
    """$PACELINE_PROFILES, else `profiles.toml` in $PACELINE_HOME or in the user's configuration folder."""
    if named := os.environ.get("PACELINE_PROFILES"):
        return Path(named).expanduser()
    return Path(os.environ.get("PACELINE_HOME") or user_config_dir("paceline")).expanduser() / "profiles.toml"


def all_profiles() -> dict[str, Profile]:
    """By name. One of the user's replaces a built-in one of the same name."""
    path = profiles_path()
    if not path.exists() and not os.environ.get("PACELINE_PROFILES"):
        return dict(published_profiles())
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError("The file is over 1 MiB.")
        return {**published_profiles(), **read_profiles(text)}
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def find_profile(name: str) -> Profile:
    """The profile of that name, or InputError with the nearest names."""
    return choose_profile(name, all_profiles())
