"""Know before you send: forecasts and simulations, offline, on the ledger that paces live calls."""

from paceline.study.experiment import Study, run_study
from paceline.study.job import Job
from paceline.study.planning import Plan, compare_profiles, plan
from paceline.study.simulation import Simulation, simulate
from paceline.study.strategies import STRATEGIES
from paceline.study.wording import describe_plan

__all__ = [
    "STRATEGIES",
    "Job",
    "Plan",
    "Simulation",
    "Study",
    "compare_profiles",
    "describe_plan",
    "plan",
    "run_study",
    "simulate",
]
