"""The table in docs/providers.md is made from the catalog. Run this file to rewrite it."""

import re
from pathlib import Path

from paceline.providers import PROVIDERS
from paceline.quota.durations import spell_window

PAGE = Path(__file__).parents[2] / "docs" / "providers.md"
TABLE = re.compile(r"(?<=<!-- providers -->\n).*(?=<!-- /providers -->)", re.S)


def row(provider):
    windows = [f"{'all' if name == '*' else name}: {spell_window(window)}" for name, window in provider.windows.items()]
    return [
        provider.title,
        ", ".join(f"`{host}`" for host in provider.hosts),
        provider.key_variable and f"`{provider.key_variable}`",
        provider.metering.rule or ("learned" if provider.llm or not provider.hosts else "requests only"),
        "exempt" if provider.metering.cached_exempt else "count" if provider.llm else "",
        ", ".join(windows),
        provider.mechanisms.get("*", ""),
        provider.evidence,
    ]


def current_page():
    head = ["Provider", "Hosts", "Key", "Charge rule", "Cache reads", "Windows", "Mechanism", "Rests on"]
    rows = [head, ["---"] * len(head), *map(row, PROVIDERS.values())]
    return TABLE.sub("".join(f"| {' | '.join(cells)} |\n" for cells in rows), PAGE.read_text(encoding="utf-8"))


def test_the_table_is_current():
    assert "| OpenAI |" in current_page()
    assert PAGE.read_text(encoding="utf-8") == current_page(), f"run: python {Path(__file__)}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
