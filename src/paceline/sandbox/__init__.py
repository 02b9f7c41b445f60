"""A provider on loopback that speaks the OpenAI and Anthropic APIs and enforces the limits it is given."""

from paceline.sandbox.server import Sandbox, Seen, Stats
from paceline.sandbox.signals import Family

__all__ = ["Family", "Sandbox", "Seen", "Stats"]
