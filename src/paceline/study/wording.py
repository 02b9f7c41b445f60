"""A plan in plain words, as `paceline plan` and `paceline run` print it."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from paceline.providers.model import Rule
from paceline.quota import DAY, HOUR, SECOND, spell_duration
from paceline.study.planning import Days, Plan, TooLarge

_MOST_ROWS = 8
_DATABLE = 1000 * 365 * DAY / SECOND
_RULES: dict[Rule, str] = {
    "refund": "max_tokens is reserved, and what is unused comes back",
    "sum": "the prompt and all of max_tokens are charged",
    "larger": "the larger of the prompt and max_tokens is charged",
    "after": "output is charged once it is made",
    "input": "only input is charged",
}


def describe_plan(plan: Plan) -> Iterator[str]:
    """Lines of text, each topic under a label."""
    topics = {
        "Job": [_job(plan)],
        "Finish": [_finish(plan)],
        "Never fit": [_too_large(found, plan) for found in plan.too_large],
        "Tightest": _caps(plan),
        "Unpaced": [_burst(plan)] if plan.caps or plan.first_refusal else [],
        "By day": _days(plan),
        "Cost": [] if plan.dollars is None else [spell_dollars(plan.dollars) + " at list prices" * bool(plan.dollars)],
        "Would help": _advice(plan),
        "Assumes": _assumptions(plan),
    }
    for label, lines in topics.items():
        for index, line in enumerate(lines):
            yield f"{'' if index else label:<12}{line}"


def spell_seconds(seconds: float) -> str:
    if seconds * SECOND > 730 * DAY:
        return f"{seconds * SECOND / DAY / 365.25:,.1f} years"
    return spell_duration(round(seconds * SECOND))


def spell_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.4f}" if dollars else "free"


def _calls(count: int) -> str:
    return f"{count:,} call{'s' * (count != 1)}"


def _job(plan: Plan) -> str:
    output = f" and {plan.output_tokens:,} output" if plan.output_tokens else ""
    under = f", under {plan.profile}" if plan.profile else ""
    return f"{_calls(plan.calls)}, {plan.input_tokens:,} input{output} tokens{under}"


def _finish(plan: Plan) -> str:
    if plan.seconds is None:
        return "Never: no call fits."
    if not plan.caps and plan.finishes:
        return "No limit is known yet, so there is no forecast."
    takes = f"in {spell_seconds(plan.seconds)}" if plan.seconds else "at once, in one burst"
    if HOUR / SECOND <= plan.seconds < _DATABLE:
        takes += f" ({(plan.starts_at + timedelta(seconds=plan.seconds)).astimezone():%a %Y-%m-%d %H:%M %Z})"
    if not plan.finishes:
        return f"Never in full. The {_calls(plan.calls - sum(one.calls for one in plan.too_large))} that fit: {takes}."
    return takes[0].upper() + takes[1:] + ", from what is left now" * plan.from_ledger + "."


def _too_large(found: TooLarge, plan: Plan) -> str:
    lines = ""
    if found.lines:
        shown = ", ".join(map(str, found.lines[:_MOST_ROWS])) + ", ..." * (found.calls > _MOST_ROWS)
        lines = f" (line{'s' * (found.calls > 1)} {shown})"
    cure = f"Keep prompts within {found.longest_prompt:,} tokens" if found.longest_prompt else "Lower max_tokens"
    if found.longest_prompt and plan.output_tokens and plan.charge in ("refund", "sum"):
        cure += ", or lower max_tokens"
    return f"{_calls(found.calls)}{lines}: up to {found.largest:,} against {found.cap}. {cure}."


def _caps(plan: Plan) -> Iterator[str]:
    for index, use in enumerate(plan.caps):
        alone = f"alone it would take {spell_seconds(use.seconds_alone)}" if use.binds else "it makes no call wait"
        group = f" for {plan.model_group}" if plan.model_group and not index else ""
        needs = "" if use.cap.endswith("concurrent") else f"the job needs {use.needed:,}, and "
        yield f"{'then ' * bool(index)}{use.cap}{group}: {needs}{alone}"


def _burst(plan: Plan) -> str:
    if not (first := plan.first_refusal):
        return "Even sent all at once, no call would be refused."
    return f"Sent all at once, call {first.call:,} would be refused first, for {' and '.join(first.caps)}."


def _days(plan: Plan) -> Iterable[str]:
    def line(days: Days) -> str:
        if days.first == days.last:
            return f"day {days.first}: {_calls(days.calls)}"
        return f"days {days.first} to {days.last}: {_calls(days.calls)}{' a day' * bool(days.calls)}"

    shown = plan.days[:_MOST_ROWS]
    yield from map(line, shown)
    fitting = plan.calls - sum(one.calls for one in plan.too_large)
    if shown and (later := fitting - sum((days.last - days.first + 1) * days.calls for days in shown)):
        yield f"later: {_calls(later)}"


def _advice(plan: Plan) -> Iterator[str]:
    for advice in plan.advice:
        cost = "" if advice.dollars is None else f" and {spell_dollars(advice.dollars)}"
        change = f"{advice.switch}, to {advice.change}" if advice.switch else advice.change
        yield f"{spell_seconds(advice.seconds) if advice.seconds else 'no wait'}{cost} with: {change}"


def _assumptions(plan: Plan) -> Iterator[str]:
    if plan.default_max_tokens:
        yield f"a call that sets no max_tokens is taken to ask for {plan.default_max_tokens:,}, so set a lower one"
    if not plan.caps:
        return
    yield f"an answer takes {plan.latency:g} s" if plan.latency else "answers take no time"
    if plan.output_guessed:
        yield f"an answer has about {plan.output_tokens // plan.calls:,} tokens, which is a guess"
    if plan.output_tokens and any("tokens" in use.cap for use in plan.caps):
        yield _RULES[plan.charge]
