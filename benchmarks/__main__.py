"""Every benchmark of speed, one after another, each in a process of its own."""

import subprocess
import sys

failed = False
for name in sys.argv[1:] or ["limiter", "pace", "batch", "gateway", "plan", "savings", "readers"]:
    print(f"\n== {name}", flush=True)
    failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode != 0
sys.exit(failed)
