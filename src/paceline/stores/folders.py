"""The folders that state may live in, and what kind of file system is under them."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
lazy from tempfile import gettempdir

lazy from platformdirs import user_state_path

MOUNTS = Path("/proc/self/mounts")
NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|cifs|smb.*|9p|virtiofs|afs|ceph|lustre|gpfs|beegfs|fuse\.(?!.*overlay).*")


def state_folder() -> Path:
    """$PACELINE_HOME, else the platform's state folder, else a private temporary one. It is made if it can be."""
    if named := named_folder():
        with suppress(OSError):  # whoever writes there will say what is wrong
            make_private(named)
        return named
    return next(usable_folders(), None) or _platform_folder()


def named_folder() -> Path | None:
    named = os.environ.get("PACELINE_HOME", "").strip()
    return Path(os.path.expanduser(named)).absolute() if named else None


def usable_folders() -> Iterator[Path]:
    """The default folders that can be written to, best first."""
    for make in (_make_platform_folder, _make_temporary_folder):
        try:
            folder = make()
        except OSError:
            continue
        if os.access(folder, os.W_OK | os.X_OK):
            yield folder


def make_private(folder: Path) -> None:
    """Like `mkdir -p`, but every folder that it makes is for the owner alone."""
    for missing in reversed([each for each in (folder, *folder.parents) if not each.is_dir()]):
        missing.mkdir(mode=0o700, exist_ok=True)


def private_file(path: Path) -> os.stat_result:
    """The status of a file, which is first made, empty and for the owner alone, if it is missing."""
    make_private(path.parent)
    with suppress(FileExistsError):  # closing a file that SQLite has open would drop this process's locks on it
        path.touch(mode=0o600, exist_ok=False)
    return path.stat()


def is_on_network(path: Path) -> bool:
    """Whether other machines may open this file too. Known for Linux mounts and Windows shares."""
    if path.drive.startswith("\\\\"):
        return True
    try:
        mounts = [line.split() for line in os.fsdecode(MOUNTS.read_bytes()).splitlines()]
    except OSError:
        return False
    kinds = {mount[1].replace("\\040", " "): mount[2] for mount in mounts}
    kind = next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), "")
    return bool(NETWORK_FILE_SYSTEMS.fullmatch(kind))


def _platform_folder() -> Path:
    try:
        return user_state_path("paceline", appauthor=False)
    except RuntimeError:  # a user with no home, as in some containers
        return Path("~", "paceline")


def _make_platform_folder() -> Path:
    folder = _platform_folder()
    if not folder.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    make_private(folder)
    return folder


def _make_temporary_folder() -> Path:
    user = os.geteuid() if hasattr(os, "geteuid") else None  # Windows gives each user a temporary folder of their own
    folder = Path(gettempdir(), "paceline" if user is None else f"paceline-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if user is not None and (not stat.S_ISDIR(found.st_mode) or found.st_uid != user or found.st_mode & 0o077):
        raise PermissionError(f"{folder} is not private")
    return folder
