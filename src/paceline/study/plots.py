"""Pictures of simulations and plans, as PNG or SVG."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

lazy from matplotlib.axes import Axes

from paceline.errors import InputError
from paceline.profiles_file import find_profile
from paceline.quota import MINUTE
from paceline.study.experiment import HEAVY, LIGHT, Study
from paceline.study.planning import Plan
from paceline.study.simulation import Simulation
from paceline.study.strategies import STRATEGIES
from paceline.study.wording import spell_seconds

COLOURS = ("#D55E00", "#E69F00", "#CC79A7", "#56B4E9", "#009E73", "#0072B2")  # told apart by colour-blind eyes too
GREY = "#666666"
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "savefig.dpi": 130,
    "svg.hashsalt": "paceline",  # so that the same plot is the same file
    "text.parse_math": False,
}


def plot_strategies(runs: Sequence[Simulation], path: Path) -> None:
    """Jobs done and calls wasted over time. The runs need their `trace`."""
    first = runs[0]
    title = f"{first.jobs:,} jobs of {first.tokens:,} tokens under {first.profile or 'the given limits'}"
    with _figure(path, f"{title}, {first.mechanism} minutes", 1, 2) as (done, wasted):
        scale, label = _time_axis(max(run.timeline[-1][0] for run in runs) / 1000)
        for index, run in enumerate(runs):
            times, finished, refused = zip(*run.timeline, strict=True)
            when = [ms / 1000 / scale for ms in times]
            # Strategies often tie, so each line is thinner than the one beneath it.
            colour, width = COLOURS[STRATEGIES.index(run.strategy)], 1.5 + 1.2 * (len(runs) - 1 - index)
            name = f"{run.strategy}: {run.wasted_calls:,} wasted, {spell_seconds(run.elapsed_ms / 1000)}"
            done.plot(when, finished, drawstyle="steps-post", label=name, color=colour, linewidth=width)
            wasted.plot(*_densely(when, refused), color=colour, linewidth=2)
        done.set(title="Jobs done", xlabel=label, ylim=(0, None))
        wasted.set_yscale("symlog", linthresh=1, linscale=0.5)
        wasted.set(title="Calls wasted", xlabel=label, ylim=(-0.2, 3 * max(1, *(run.wasted_calls for run in runs))))
        wasted.yaxis.set_major_formatter("{x:,.0f}")
        done.figure.legend(loc="outside lower center", ncols=3)


def plot_mechanisms(runs: Sequence[Simulation], path: Path) -> None:
    """The time that each strategy takes under a sliding minute and under a bucket."""
    first = runs[0]
    title = f"Sliding against bucket: {first.jobs:,} jobs of {first.tokens:,} tokens under {first.profile or 'limits'}"
    with _figure(path, title) as (axes,):
        scale, label = _time_axis(max(run.elapsed_ms for run in runs) / 1000)
        for mechanism, shift, colour in (("sliding", -0.2, COLOURS[1]), ("bucket", 0.2, COLOURS[5])):
            own = [run for run in runs if run.mechanism == mechanism]
            places = [row + shift for row in range(len(own))]
            bars = axes.barh(places, [run.elapsed_ms / 1000 / scale for run in own], 0.4, color=colour, label=mechanism)
            axes.bar_label(bars, [_outcome(run) for run in own], padding=4, fontsize=9)
            axes.set_yticks(range(len(own)), [run.strategy for run in own])
        _finish_bars(axes, f"{label} until the last job is done")


def plot_first_refusals(study: Study, path: Path) -> None:
    """Where each free tier first refuses a burst, beside the RPM + 1 that its headline suggests."""
    bursts = [run for run in study.results if (run.strategy, run.mechanism) == ("naive", "sliding")]
    with _figure(path, "The first refusal of a burst need not come at RPM + 1") as (axes,):
        for tokens, shift, colour in ((LIGHT, -0.2, COLOURS[3]), (HEAVY, 0.2, COLOURS[0])):
            firsts = {run.profile: run.first_refusal for run in bursts if run.tokens == tokens and run.first_refusal}
            places, calls = [row + shift for row in range(len(firsts))], [first.attempt for first in firsts.values()]
            bars = axes.barh(places, calls, 0.4, color=colour, label=f"{tokens:,} tokens a call")
            reasons = [f"call {first.attempt}: {', '.join(first.reasons)}" for first in firsts.values()]
            axes.bar_label(bars, reasons, padding=5, fontsize=9, bbox={"color": "white", "pad": 0})
        for row, name in enumerate(firsts):
            rpm = next(cap.amount for cap in find_profile(name).caps if (cap.unit, cap.window) == ("requests", MINUTE))
            axes.vlines(rpm + 1, row - 0.45, row + 0.45, "black", label="" if row else "RPM + 1")
        axes.set_yticks(range(len(firsts)), list(firsts))
        _finish_bars(axes, "the first call to be refused")


def plot_plan(plan: Plan, path: Path) -> None:
    """Each cap's use over the job. The plan needs its `trace`."""
    if plan.seconds is None:
        raise InputError("No call fits, so there is nothing to plot.")
    under = f" under {plan.profile}" if plan.profile else ""
    title = f"{plan.calls:,} calls{under}: {spell_seconds(plan.seconds)}, held by {plan.tightest}"
    with _figure(path, title, len(plan.caps), height=1.2 + 1.2 * len(plan.caps)) as rows:
        scale, label = _time_axis(plan.seconds)
        for index, (axes, use) in enumerate(zip(rows, plan.caps, strict=True)):
            when, used = [at / scale for at, _ in use.over_time], [100 * share for _, share in use.over_time]
            colour = COLOURS[5 if index else 0]
            axes.fill_between(when, used, color=colour, alpha=0.25, linewidth=0)
            axes.plot(when, used, color=colour, linewidth=1)
            axes.axhline(100, color=GREY, linestyle=":", linewidth=1)
            axes.set(title=use.cap, ylim=(0, 108))
            axes.set_yticks([0, 100], ["unused", "spent"])
        rows[-1].set_xlabel(label)


def plot_ranking(plans: Sequence[Plan], path: Path) -> None:
    """The time that one job takes under each profile."""
    with _figure(path, f"{plans[0].calls:,} calls under each profile", height=1.5 + 0.28 * len(plans)) as (axes,):
        seconds = [max(1, plan.seconds or 0) if plan.finishes else 1 for plan in plans]
        bars = axes.barh([plan.profile for plan in plans], seconds, color=COLOURS[5], log=True)
        times = [spell_seconds(plan.seconds or 0) if plan.finishes else "never" for plan in plans]
        axes.bar_label(bars, [f"{time}: {plan.tightest}" for time, plan in zip(times, plans, strict=True)], padding=4)
        axes.set_xticks([1, 60, 3600, 86_400, 31_557_600], ["second", "minute", "hour", "day", "year"])
        axes.set(xlim=(1, 10 * max(seconds) ** 1.35), ylim=(len(plans) - 0.4, -0.6))
        axes.minorticks_off()


@contextmanager
def _figure(path: Path, title: str, rows: int = 1, columns: int = 1, height: float = 4.4) -> Iterator[list[Axes]]:
    if (kind := path.suffix.lower()[1:]) not in ("png", "svg"):
        raise InputError(f"A plot's file must end in .png or .svg, and {path} does not.")
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("Plots need matplotlib: pip install 'paceline[plot]'.") from None
    with rc_context(_STYLE):
        figure = Figure((10, height), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
        yield list(figure.subplots(rows, columns, sharex=True, squeeze=False).flat)
        figure.savefig(image := BytesIO(), format=kind, metadata={"Date": None} if kind == "svg" else {})
    path.write_bytes(image.getvalue())


def _time_axis(longest: float) -> tuple[int, str]:
    units = ((86_400, "days"), (3600, "hours"), (60, "minutes"))
    return next((unit for unit in units if longest >= 3 * unit[0]), (1, "seconds"))


def _densely(when: Sequence[float], counts: Sequence[int]) -> tuple[Any, Any]:
    """A trace holds only the ends of a run of refusals, and the straight line between them is curved on a log scale."""
    import numpy

    moments = numpy.linspace(0, when[-1], 2000)
    return numpy.insert(moments, 0, 0), numpy.insert(numpy.interp(moments, when, counts), 0, 0)


def _outcome(run: Simulation) -> str:
    return f"{spell_seconds(run.elapsed_ms / 1000)}, {run.wasted_calls:,} wasted" + ", gave up" * bool(run.gave_up)


def _finish_bars(axes: Axes, label: str) -> None:
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.set_xlabel(label)
    axes.figure.legend(loc="outside lower center", ncols=3)
