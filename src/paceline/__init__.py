"""Run calls to a rate-limited API at the fastest pace its quota allows, without being refused."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paceline.batch import run_batch as run_batch
    from paceline.batch import run_batch_async as run_batch_async
    from paceline.clients import pace as pace
    from paceline.diagnosis import Explanation as Explanation
    from paceline.diagnosis import explain as explain
    from paceline.errors import InputError as InputError
    from paceline.errors import PacelineError as PacelineError
    from paceline.errors import QuotaError as QuotaError
    from paceline.errors import StoreError as StoreError
    from paceline.governor.exchange import Wait as Wait
    from paceline.governor.limiter import Limiter as Limiter
    from paceline.governor.limiter import Permit as Permit
    from paceline.governor.status import forget as forget
    from paceline.governor.status import read_status as read_status
    from paceline.governor.virtual import VirtualClock as VirtualClock
    from paceline.sandbox import Sandbox as Sandbox
    from paceline.savings import Question as Question
    from paceline.savings import Saved as Saved
    from paceline.savings import Savings as Savings
    from paceline.savings import Target as Target
    from paceline.savings import read_saved as read_saved
    from paceline.study import plan as plan
    from paceline.study import simulate as simulate

# Each name is loaded when it is first used, so that a program pays only for what it needs.
_HOMES = {
    "pace": "clients",
    "explain": "diagnosis",
    "Explanation": "diagnosis",
    "run_batch": "batch",
    "run_batch_async": "batch",
    "InputError": "errors",
    "PacelineError": "errors",
    "QuotaError": "errors",
    "StoreError": "errors",
    "Wait": "governor.exchange",
    "Limiter": "governor.limiter",
    "Permit": "governor.limiter",
    "forget": "governor.status",
    "read_status": "governor.status",
    "VirtualClock": "governor.virtual",
    "Sandbox": "sandbox",
    "Question": "savings",
    "Saved": "savings",
    "Savings": "savings",
    "Target": "savings",
    "read_saved": "savings",
    "plan": "study",
    "simulate": "study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"paceline.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
