"""`paceline cache`"""

import time
from typing import Annotated

from cyclopts import Parameter

from paceline.cli.shared import Json, console, print_json
from paceline.quota import SECOND, spell_duration
from paceline.savings.shelf import MEGABYTE, Contents, open_shelf

Clear = Annotated[bool, Parameter(negative="", help="Forget every answer, for programs that are running too.")]


def command(*, clear: Clear = False, json: Json = False) -> None:
    """Show or clear the cache of answers."""
    shelf = open_shelf()
    contents = shelf.contents()
    if clear:
        shelf.clear()
    if json:
        print_json({"cleared": contents} if clear else contents)
    else:
        console().print(_describe(contents, clear), soft_wrap=True)


def _describe(contents: Contents, cleared: bool) -> str:
    answers = f"{contents.answers:,} {'answer' if contents.answers == 1 else 'answers'}"
    if cleared:
        return f"Cleared {answers} from {contents.path}."
    if contents.oldest is None:
        return f"The cache in {contents.path} is empty. Turn it on with cache=True or --cache."
    age = spell_duration(max(0, int((time.time() - contents.oldest) * SECOND)))
    return f"{answers} in {contents.path}: {contents.bytes / MEGABYTE:,.1f} MB, the oldest from {age} ago."
