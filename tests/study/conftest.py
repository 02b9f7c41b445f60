import json

import pytest

from paceline.cli import main


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives its exit code and all that it printed."""

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


@pytest.fixture
def jsonl(tmp_path):
    def write(rows):
        path = tmp_path / "requests.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write
