"""Which limit was it? `explain` reads a refusal that has happened, and a probe goes and draws one."""

from paceline.diagnosis.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
