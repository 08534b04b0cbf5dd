"""A window of ten million events, beside one of a million."""

import math
import os
import time
from pathlib import Path
from typing import NamedTuple

from bench import Bench, window

SPAN = b'"ph": "X"'
# A virtual machine may hand freed memory back to its host within seconds. Until then, a file fills
# it several times as fast, which would favour the window that follows a large trace's removal.
RECLAIM_SECONDS = 10


class Scale(NamedTuple):
    events: float
    lost: float
    resident_bytes: float
    export_ns: float
    growth: float  # of the export's time for one event


def resident_until_exit(pid: int) -> int:
    """The peak of the sum over it and its children. A page that they share counts for each."""
    peak = 0
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        pages = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            try:
                fields = path.read_text().rpartition(")")[2].split()
            except OSError:
                continue
            pages += int(fields[21]) if str(pid) in (path.parent.name, fields[1]) else 0
        peak = max(peak, pages * os.sysconf("SC_PAGESIZE"))
        time.sleep(0.1)
    return peak


def measure_scale(bench: Bench, *options: str) -> Scale:
    peaks: list[int] = []

    def capture(steps: int) -> tuple[int, dict[str, float]]:
        bench.trace.unlink(missing_ok=True)
        time.sleep(RECLAIM_SECONDS)
        run = bench.profbpf(
            *window(steps), *options, observe=lambda pid: peaks.append(resident_until_exit(pid))
        )
        return bench.count_in_trace(SPAN), run.facts

    each_step = capture(10)[0] / 10
    (few, small), (many, large) = (capture(math.ceil(n / each_step)) for n in (1e6, 1.001e7))
    growth = (large["export"] / many) / (small["export"] / few)
    return Scale(many, small["lost"] + large["lost"], max(peaks), large["export"], growth)
