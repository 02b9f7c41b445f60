"""The command line. Each command lives in its own module, loaded only when it is asked for."""

import os
import sys

from cyclopts import App, ArgumentCollection, CycloptsError

from paceline.errors import InputError, PacelineError

COMMANDS = {
    "demo": "Run one job against the sandbox, unpaced and then paced.",
    "run": "Run a JSONL file of requests at quota speed, resumably.",
    "serve": "Run the gateway: one queue for every app.",
    "exec": "Run any program through a gateway of its own.",
    "plan": "Forecast a job before it starts.",
    "simulate": "Compare retry strategies on a virtual clock.",
    "explain": "Say which limit a refusal is about, and the cure.",
    "status": "Show what is left of each quota.",
    "profiles": "List published limits.",
    "probe": "Find an API's limits with a bounded live burst.",
    "sandbox": "Run a rate-limited provider on loopback.",
    "cache": "Show or clear the cache of answers.",
}
BAD_INPUT = 2
INTERRUPTED = 130


def _refuse_nulls(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """The parser reads `none` and `null` as "not given", so a script's `--max-cost null` would lift the cap."""
    for argument in arguments:
        for word in (token.value for token in argument.tokens):
            if word.lower() in ("none", "null") and argument.convert() is None:
                raise InputError(f"{argument.name} cannot be {word!r}. Give it a value, or leave it out.")


def main(arguments: list[str] | None = None) -> int:
    purpose = "Run calls to a rate-limited API at the fastest pace its quota allows."
    app = App(name="paceline", help=purpose, config=_refuse_nulls)
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"paceline.cli.{name}:command", name=name, help=summary, sort_key=order, version_flags=[])
    try:
        return int(app(arguments, result_action="return_value", exit_on_error=False) or 0)
    except CycloptsError:  # it has been printed
        return BAD_INPUT
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (PacelineError, OSError) as error:
        print(f"paceline: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
