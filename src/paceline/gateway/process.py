"""A gateway as a whole process: until it is told to stop, or for as long as a program runs."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from paceline.gateway.server import Gateway

OPEN_FILES = 65536


async def serve(gateway: Gateway, ready: Callable[[], object]) -> None:
    """Run until SIGTERM or Ctrl-C, then drain. A second signal stops at once."""
    stop = asyncio.Event()
    _on_signals(lambda _: gateway.cut_short() if stop.is_set() else stop.set())
    _allow_more_sockets()
    async with gateway:
        ready()
        await stop.wait()


async def run_program(gateway: Gateway, program: Sequence[str], environment: Callable[[], Mapping[str, str]]) -> int:
    """The program's exit code, as a shell gives it."""
    async with gateway:
        try:
            child = subprocess.Popen(program, env=environment(), close_fds=False)
        except OSError as error:
            print(f"paceline: cannot run {program[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        _on_signals(lambda number: None if number == signal.SIGINT and _at_terminal() else child.send_signal(number))
        _allow_more_sockets()  # only now, so that the program does not inherit it
        code = await asyncio.to_thread(child.wait)
    return code if code >= 0 else 128 - code


def _on_signals(handle: Callable[[int], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":
            signal.signal(number, lambda number, _: loop.call_soon_threadsafe(handle, number))
        else:
            loop.add_signal_handler(number, handle, number)


def _at_terminal() -> bool:
    """Whether Ctrl-C has reached the program already: a terminal sends it to its whole foreground group."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _allow_more_sockets() -> None:
    """Each call in line holds a socket, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
