"""Runs each libFuzzer target from its seeds: a fixed number of inputs, or for --fuzz-seconds."""

import re
import subprocess
from pathlib import Path

import pytest
import seeds

pytestmark = pytest.mark.fuzz

TARGETS = sorted(path.stem.removeprefix("fuzz_") for path in Path(__file__).parent.glob("fuzz_*.c"))
RUNS = {"elf": 5_000, "trace": 2_000, "chunks": 5_000, "gpu_ring": 5_000, "python": 10_000}
LEAST_EDGES = {"request": 30, "seccomp": 60, "schemas": 150, "symbols": 100}


@pytest.mark.parametrize("target", TARGETS)
def test_target(build, request, tmp_path, target):
    for number, seed in enumerate(getattr(seeds, target)(build / "fuzz")):
        (tmp_path / str(number)).write_bytes(seed)
    seconds = request.config.getoption("--fuzz-seconds")
    length = (
        [f"-max_total_time={seconds}"]
        if seconds
        else ["-seed=1", f"-runs={RUNS.get(target, 50_000)}"]
    )
    options = ["-timeout=20", "-close_fd_mask=3", f"-artifact_prefix={build}/fuzz/{target}-"]
    command = [build / f"fuzz/tests/fuzz/fuzz_{target}", *length, *options, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")

    assert result.returncode == 0, result.stderr[-5000:]
    done = re.search(r"#\d+\s+DONE +cov: (\d+)", result.stderr)
    print(target, done[0])
    assert int(done[1]) >= LEAST_EDGES.get(target, 200), "the seeds no longer reach the parser"


def test_the_agents_rings_under_thread_sanitizer(build):
    """Older ThreadSanitizers do not start among the addresses that newer kernels choose."""
    command = ["setarch", "--addr-no-randomize", build / "threads/tests/tools/race_rings"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
