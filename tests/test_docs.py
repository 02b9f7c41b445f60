"""Every ```python block of the manual runs as it is written. The blocks of one page share a namespace."""

import os
import re
import textwrap
from pathlib import Path

import pytest

from paceline.sandbox import Sandbox

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]
BASE_PATHS = {"OPENAI": "/v1", "ANTHROPIC": "", "GROQ": "", "CEREBRAS": "", "TOGETHER": "/v1"}


@pytest.fixture
def readers_machine(tmp_path, monkeypatch):
    """An empty folder, and keys for providers that are all one sandbox."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith((*BASE_PATHS, "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    with Sandbox() as sandbox:
        for provider, path in BASE_PATHS.items():
            monkeypatch.setenv(f"{provider}_BASE_URL", sandbox.url + path)
            monkeypatch.setenv(f"{provider}_API_KEY", "key")
        monkeypatch.setenv("HTTPS_PROXY", sandbox.url)  # so an example that names a real host fails without reaching it
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, readers_machine):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # a traceback then points into the page
        exec(compile(lines_above + textwrap.dedent(block[1]), page, "exec"), names)
