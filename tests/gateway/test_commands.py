import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.cli import main
from paceline.gateway.environment import Redirection, set_by_dotenv

EXEC = [sys.executable, "-m", "paceline", "exec"]
NODE_APP = Path(__file__).with_name("node")


def test_sigterm_finishes_calls_in_line_in_flight_and_being_read(provider, serve):
    sandbox = provider(latency=0.3)
    door = serve("--upstream", sandbox.url, "--limit", "1 concurrent")
    sandbox.reply_next(200, {}, {"large": "x" * 20_000_000})
    unread = door.begin()
    door.until(answered=1)
    calls = [door.begin(), door.begin()]
    door.until(in_flight=1, waiting=1)
    door.process.terminate()
    assert [door.finish(call).status for call in calls] == [200, 200]
    with pytest.raises(subprocess.TimeoutExpired):
        door.process.wait(2.5)  # past the time that aiohttp itself would allow
    assert len(door.finish(unread).json["large"]) == 20_000_000
    assert door.process.wait(10) == 0


def test_a_call_that_outlasts_the_drain_gets_a_503(sandbox, serve, tmp_path):
    (path := tmp_path / "gateway.toml").write_text("drain = 0.1")
    door = serve(str(path), "--upstream", sandbox.url, "--limit", "1 request/min", "--cache-all", "--account=a")
    assert [door.call().headers["x-paceline-cache"] for _ in range(2)] == ["miss", "hit"]
    call = door.begin(headers={"cache-control": "no-store"})
    assert door.until(waiting=1)["pools"][0]["account"] == "a"
    door.process.terminate()
    assert (door.finish(call).status, door.process.wait(10)) == (503, 0)
    assert "Traceback" not in door.process.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--upstream", "api.openai.com"], "--upstream: "),
        (["serve", "--key-env", "KEY"], "needs --upstream"),
        (["serve", "--upstream", "http://127.0.0.1:1", "--key-env", "NOT_SET_HERE"], "--key-env: "),
        (["serve", "http://127.0.0.1:1"], "--upstream before"),
        (["serve", "--profile", "nobody"], "paceline: Unknown profile"),
        (["serve", "--port", "99999"], "--port: "),
        (["serve", "--max-wait=-1"], "--max-wait: "),
        (["serve", "--limit", "fast"], "Cannot read the limit"),
        (["exec"], "Name a program"),
    ],
)
def test_bad_options_are_named(capsys, arguments, message):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_exec_passes_arguments_streams_and_the_exit_code():
    arguments = ["--help", "--version", "--", "-v"]
    program = [sys.executable, "-c", "import sys; print(input(), sys.argv[1:]); sys.exit(7)", *arguments]
    done = subprocess.run([*EXEC, "--", *program], input="in\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, f"in {arguments}\n")
    assert "no call came through" in done.stderr


def test_exec_keeps_the_exit_code_when_nobody_reads_the_summary():
    with subprocess.Popen([*EXEC, "--", sys.executable, "-c", "exit(7)"], stderr=subprocess.PIPE) as process:
        process.stderr.close()
        assert process.wait(20) == 7


def test_exec_of_a_missing_program_is_127(capsys):
    assert main(["exec", "--", "no-such-program-here"]) == 127
    assert "cannot run no-such-program-here" in capsys.readouterr().err


def test_exec_passes_a_signal_on():
    program = [sys.executable, "-c", "import time; print(flush=True); time.sleep(60)"]
    with subprocess.Popen([*EXEC, "--", *program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(10) == 128 + signal.SIGTERM


def test_base_urls_keep_their_paths_and_servers():
    redirection = Redirection({"OPENAI_BASE_URL": "http://mine.example/api/v1", "NO_PROXY": "a", "OTHER": "kept"})
    environment = redirection.through("http://gateway")
    assert environment["OPENAI_BASE_URL"] == "http://gateway/openai-base-url/api/v1"
    assert redirection.upstreams["openai-base-url"] == "http://mine.example"
    assert redirection.upstreams["anthropic-base-url"] == "https://api.anthropic.com"
    assert (environment["no_proxy"], environment["OTHER"]) == ("a,127.0.0.1", "kept")


def test_an_azure_program_is_not_led_to_openai():
    environment = Redirection({"AZURE_OPENAI_ENDPOINT": "https://mine.example/"}).through("http://gateway")
    assert "OPENAI_BASE_URL" not in environment
    assert environment["AZURE_OPENAI_ENDPOINT"] == "http://gateway/azure-openai-endpoint/"


def test_a_base_url_that_the_program_loads_itself_is_not_overruled(tmp_path):
    lines = ["\ufeffexport OPENAI_BASE_URL='http://mine.example'", "# GROQ_BASE_URL=http://old.example", "CO_API_URL="]
    (tmp_path / ".env").write_bytes("\r\n".join([*lines, "OTHER=1"]).encode())
    environment = Redirection({}, set_by_dotenv(tmp_path)).through("http://gateway")
    assert "OPENAI_BASE_URL" not in environment
    assert environment.keys() >= {"GROQ_BASE_URL", "CO_API_URL"}


def test_openais_node_sdk_runs_unchanged_through_exec(provider):
    if not (shutil.which("node") and (NODE_APP / "node_modules/openai").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Node, and the SDK that `make test` installs")
    sandbox = provider("2 requests/500ms", family="none")
    environment = {"OPENAI_BASE_URL": f"{sandbox.url}/v1", "OPENAI_API_KEY": "k"}
    command = [*EXEC, "--limit", "2 requests/500ms", "--", "node", NODE_APP / "app.mjs"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ["hello" in text for text in json.loads(done.stdout)] == [True] * 4
    assert (sandbox.stats.served, sandbox.stats.refused) == (4, 0)
    assert "4 of 4 calls answered" in done.stderr
