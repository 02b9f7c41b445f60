import os

import pytest

from paceline.sandbox import Sandbox


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No proxy, key or tracing setting of the machine reaches a client."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "LANGSMITH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox
