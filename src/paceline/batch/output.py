"""The output file: one runner at a time, each result appended as it arrives, and replaced only whole."""

import errno
import hashlib
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Literal, Self

import msgspec

from paceline.batch.results import VERSION, Result, read_result
from paceline.errors import InputError
from paceline.stores import state_folder


def _private(path: str | os.PathLike[str], flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write_out(path: Path, mode: Literal["ab", "wb"], lines: Iterable[bytes]) -> None:
    with open(path, mode, opener=_private) as file:
        file.writelines(lines)
        file.flush()
        os.fsync(file.fileno())


class Output:
    """Reading needs no `with`. Writing does, and holds the lock."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(os.path.realpath(path))
        self.superseded = self.path.with_name(f"{self.path.name}.superseded")
        self.unsaved: list[bytes] = []
        self._end = 0  # of the last whole line
        self._file: BinaryIO | None = None
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{self.name} is not a plain file. The output is read back to resume, so it must be one.")

    def __enter__(self) -> Self:
        lock_path = self.path.with_name(f".{self.path.name}.lock")
        with ExitStack() as held:
            try:
                lock = held.enter_context(open(lock_path, "ab", opener=_private))
            except OSError as error:
                raise InputError(self.trouble(error)) from None
            if not _lock(lock, lock_path):
                raise InputError(f"Another run is writing {self.name}. Let it end, or choose another output.")
            held.callback(_remove, lock_path)
            held.callback(self._close)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def scan(self) -> Iterator[tuple[int, int, Result | None]]:
        """Each line's offset, length and result, which is None where it is damaged. A torn last line is left out."""
        self._end = 0
        if not self.path.exists():
            return
        with open(self.path, "rb", buffering=2**18) as file:
            for number, line in enumerate(file, 1):
                text = line.removeprefix(BOM_UTF8)
                if text.strip():
                    result = self._parse(text, number)
                    if result is None and not line.endswith(b"\n"):
                        return
                    yield self._end + len(line) - len(text), len(text), result
                self._end += len(line)

    def _parse(self, line: bytes, number: int) -> Result | None:
        try:
            result = read_result(line)
            version = result.paceline.version
        except msgspec.ValidationError:
            result, version = None, _version(line)
        except ValueError:
            if number > 1 or b'{"id":"batch_req_'.startswith(line[:17].rstrip(b"\0\n")):
                return None
            result, version = None, 0
        if version > VERSION:
            raise InputError(f"{self.name} is in format {version}, from a newer Paceline. Upgrade to resume it.")
        if result is None:
            raise InputError(
                f"{self.name}, line {number}: this is not a result of `paceline run`, so the file belongs to "
                "another job. It was left as it is: choose another output."
            )
        return result

    def read(self, places: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """The lines at these offsets and lengths."""
        with open(self.path, "rb") as file:
            for offset, length in places:
                file.seek(offset)
                yield file.read(length).rstrip() + b"\n"

    def set_aside(self, lines: Iterable[bytes]) -> None:
        torn = self.superseded.exists() and not _ends_a_line(self.superseded)
        _write_out(self.superseded, "ab", [b"\n"] * torn)
        _write_out(self.superseded, "ab", lines)

    def replace(self, lines: Iterable[bytes]) -> None:
        """A crash or a full disk leaves the file as it was."""
        self._close()
        draft = self.path.with_name(f".{self.path.name}.new")
        try:
            _write_out(draft, "wb", lines)
            draft.chmod(self.path.stat().st_mode)
            draft.replace(self.path)
        finally:
            _remove(draft)
        self._end = self.path.stat().st_size

    def open(self) -> None:
        """Get ready to append, after a `scan`: mend the end of the file."""
        self._file = open(self.path, "ab", buffering=0, opener=_private)  # noqa: SIM115
        if self.path.stat().st_size > self._end:
            self._file.truncate(self._end)
        if not _ends_a_line(self.path):
            self._end += self._file.write(b"\n")

    def append(self, line: bytes) -> None:
        """Raises OSError if the disk has no room, and then holds the line for `rescue`."""
        assert self._file
        try:
            written = self._file.write(line)
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self.unsaved.append(line)
            self._file.truncate(self._end)
            raise
        self._end += written

    def sync(self) -> None:
        """What was appended outlives the process. After this it outlives a power cut too."""
        if self._file:
            os.fsync(self._file.fileno())

    def rescue(self) -> bool:
        """Keep the answers that landed on a full disk in the state folder, which may be on another."""
        try:
            self._refuge().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_out(self._refuge(), "wb", self.unsaved)
        except OSError:
            return False
        return True

    def take_back(self) -> None:
        """Append what an earlier run rescued, if the file is still as that run left it."""
        if self.path.exists() and (refuge := self._refuge()).exists():
            size, lines = self.path.stat().st_size, refuge.read_bytes()
            try:
                _write_out(self.path, "ab", [lines[: lines.rfind(b"\n") + 1]])
            except OSError as error:
                os.truncate(self.path, size)
                raise InputError(self.trouble(error)) from None
            refuge.unlink()

    def trouble(self, error: OSError) -> str:
        advice = " Make room on the disk." if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        return f"Cannot write {self.name}: {error.strerror}.{advice}"

    def _refuge(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:24]
        return state_folder() / "unsaved" / f"{name}-{self.path.stat().st_size}.jsonl"

    def _close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _version(line: bytes) -> int:
    try:
        return int(msgspec.json.decode(line)["paceline"]["version"])
    except ValueError, LookupError, TypeError:
        return 0


def _ends_a_line(path: Path) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 1))
        return file.read() in (b"", b"\n")


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _lock(file: BinaryIO, path: Path) -> bool:
    """The system frees the lock however its holder ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())  # the last holder may just have removed it
    except BlockingIOError, PermissionError, FileNotFoundError:
        return False
