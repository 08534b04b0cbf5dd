"""`profbpf report` on large made-up traces, beside HolisticTraceAnalysis loading the smaller."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

USUAL_BYTES, OPERATORS_A_STEP = 100 << 20, 2000
LOAD_IN_HTA = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
TraceAnalysis(trace_dir=sys.argv[1])
print(time.perf_counter() - start)
"""


def events_of(number: int) -> Iterator[dict[str, Any]]:
    """An operator, with the launch, kernel and flow that Kineto would write for it."""
    at, ids = 1e9 + 40 * number + 0.125, {"External id": number + 1}
    host, device = {"pid": 7, "tid": 7}, {"pid": 0, "tid": 3}

    def span(category: str, name: str, begin: float, took: float, args: Any) -> dict[str, Any]:
        place = device if category == "kernel" else host
        times = {"ts": begin, "dur": took}
        return {"ph": "X", "cat": category, "name": name, **place, **times, "args": ids | args}

    if number % OPERATORS_A_STEP == 0:
        name = f"ProfilerStep#{number // OPERATORS_A_STEP}"
        yield span("user_annotation", name, at, 40 * OPERATORS_A_STEP, {})
    shapes = [[64, 32 * (number % 50 + 1)], [1024, 1024]]
    inputs = {"Input Dims": shapes, "Input Strides": shapes, "Input type": ["float", "float"]}
    yield span("cpu_op", f"aten::op{number % 90}", at + 1, 30.5, inputs | {"Ev Idx": number})
    joined = {"correlation": number + 1}
    yield span("cuda_runtime", "cudaLaunchKernel", at + 10, 6.25, joined | {"cbid": 211})
    sizes = {"device": 0, "stream": 3, "grid": [128, 4, 1], "block": [256, 1, 1]}
    kernel = f"void at::native::elementwise_kernel<{number % 70}, at::native::Functor<float> >(int)"
    yield span("kernel", kernel, at + 20, 25.75, joined | sizes)
    for phase, place, begin in ("s", host, at + 10), ("f", device, at + 20):
        yield {"ph": phase, "id": number + 1, **place, "ts": begin, "cat": "ac2g", "name": "ac2g"}


def write_trace(directory: Path, size: int) -> Path:
    directory.mkdir()
    with (directory / "trace.json").open("w") as file:
        file.write('{"distributedInfo": {"rank": 0}, "traceEvents": [\n')
        for number in itertools.takewhile(lambda _: file.tell() < size, itertools.count()):
            file.writelines(f"{json.dumps(event)},\n" for event in events_of(number))
        file.write('{"ph": "M", "name": "process_name", "pid": 7, "tid": 0, "args": {}}]}')
    return directory


def report(profbpf: Path, directory: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes. The file is read first, or only the smaller might be cached."""
    with (directory / "trace.json").open("rb") as file:
        while file.read(1 << 20):
            pass
    start = time.perf_counter()
    process = subprocess.Popen([profbpf, "report", directory], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("profbpf failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def one_round(profbpf: Path, usual: Path, large: Path) -> dict[str, float]:
    """As many bytes of the smaller as of the larger, half on each side of it."""
    before = [report(profbpf, usual)[0] for _ in range(5)]
    seconds, megabytes = report(profbpf, large)
    ours = statistics.mean(before + [report(profbpf, usual)[0] for _ in range(5)])
    command: list[Any] = [sys.executable, "-c", LOAD_IN_HTA, usual]
    theirs = float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
    return {
        "100 MB, s": ours,
        "100 MB in HolisticTraceAnalysis, s": theirs,
        "1 GB, s": seconds,
        "times as fast": theirs / ours,
        "1 GB, peak MB": megabytes,
        "time for a byte, 1 GB over 100 MB": seconds / ours / 10.24,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as scratch:
        usual = write_trace(Path(scratch, "usual"), USUAL_BYTES)
        large = write_trace(Path(scratch, "large"), 1 << 30)
        rounds = [one_round(args.build / "profbpf", usual, large) for _ in range(args.rounds)]

    medians = []
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        medians.append(statistics.median(values))
        print(f"{name:36} {medians[-1]:7.2f} ({min(values):.2f}-{max(values):.2f})")
    speedup, megabytes, growth = medians[-3:]
    if speedup < 5 or megabytes > 256 or growth > 1.25:
        sys.exit("a goal is missed: 5 times as fast, 256 MB, or 1.25 times the time for a byte")


if __name__ == "__main__":
    main()
