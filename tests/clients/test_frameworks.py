"""The recipes in the manual, run as they are written, really go through the pacer."""

import re
from functools import partial
from pathlib import Path

import pytest

from paceline import pace

MANUAL = (Path(__file__).parents[2] / "docs" / "sdks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("heading", "calls"), [("LangChain", 4), ("Pydantic AI", 2)])
def test_a_recipe_charges_every_call(heading, calls, sandbox, monkeypatch):
    for provider, url in [("OPENAI", f"{sandbox.url}/v1"), ("ANTHROPIC", sandbox.url)]:
        monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv(f"{provider}_API_KEY", "key")
    recipe = re.search(rf"## {heading}\n.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    names = {"pace": partial(pace, limits=f"{calls} requests/day", account="recipes")}
    exec(recipe, names)
    assert sandbox.requests[-1].path == "/v1/embeddings"
    with pytest.raises(Exception, match=f"{calls} requests/day"):
        exec(recipe, names)
    assert sandbox.stats.received == calls
