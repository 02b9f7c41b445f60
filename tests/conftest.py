from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test touches the user's ledger, or another test's."""
    monkeypatch.setenv("PACELINE_HOME", str(tmp_path / "paceline-home"))
    monkeypatch.delenv("PACELINE_STORE", raising=False)


@pytest.fixture
def cases():
    """The folder of outside cases, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "cases"
    if not folder.is_dir():
        pytest.skip("the outside cases are not beside this checkout")
    return folder
