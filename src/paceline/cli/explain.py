"""`paceline explain`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from paceline.cli.shared import Json, print_json
from paceline.diagnosis.explanation import MAX_INPUT, explain
from paceline.errors import InputError


def command(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)] = "-",
    /,
    *,
    provider: str | None = None,
    json: Json = False,
) -> None:
    """Say which limit a refusal is about, how long to wait, and the cure.

    Parameters
    ----------
    file
        Holds the output of curl -i, headers, an error, a traceback or a log. With - or nothing, standard input.
    provider
        Whose response it is, if no URL in it says so.
    """
    if file == "-":
        if sys.stdin.isatty():
            print("Paste the error, then press Ctrl-D on a new line (Ctrl-Z on Windows).", file=sys.stderr)
        pasted = sys.stdin.buffer.read(MAX_INPUT + 1)
    else:
        try:
            with Path(file).open("rb") as opened:
                pasted = opened.read(MAX_INPUT + 1)
        except OSError as error:  # the name is not repeated: it may be the error itself, with a key in it
            raise InputError(f"Cannot read that file: {error.strerror}. To explain text, pipe it in.") from None
    explanation = explain(pasted, provider=provider)
    if json:
        print_json(explanation)
    else:
        print(explanation)
