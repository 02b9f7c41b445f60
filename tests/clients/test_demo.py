import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_demo_finishes_the_job_and_touches_neither_ledger_nor_proxy(sandbox, tmp_path):
    ledger = tmp_path / "ledger.sqlite"
    env = os.environ | {"HTTP_PROXY": sandbox.url, "OPENAI_BASE_URL": sandbox.url, "PACELINE_STORE": str(ledger)}
    run = subprocess.run([sys.executable, "-m", "paceline", "demo", "--json"], env=env, capture_output=True, check=True)
    report = json.loads(run.stdout)
    assert report["unpaced"]["finished"] + report["unpaced"]["failed"] == report["calls"]
    assert report["unpaced"]["refused"] > 0
    assert [report["paced"][count] for count in ("finished", "failed", "refused")] == [report["calls"], 0, 0]
    assert (report["day_cap"]["failed_call"], report["day_cap"]["sent"]) == (11, 10)
    assert "200,000 tokens/day" in report["day_cap"]["reason"]
    assert sandbox.stats.received == 0
    assert not ledger.exists() and not Path(os.environ["PACELINE_HOME"]).exists()
