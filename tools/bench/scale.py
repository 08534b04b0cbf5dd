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
    own_growth: float  # the same without the kernel's part, which is mostly finding pages
    reread_bytes: float  # that came from the disk, because their page cache had been taken away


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


def childrens_user_ticks(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13])


def bytes_from_disk(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().partition("read_bytes:")[2].split()[0])


def measure_scale(bench: Bench, *options: str) -> Scale:
    peaks: list[int] = []
    ticks: list[int] = []
    reread: list[int] = []

    def observe(pid: int) -> None:
        peaks.append(resident_until_exit(pid))
        ticks.append(childrens_user_ticks(pid))
        reread.append(bytes_from_disk(pid))

    def capture(steps: int) -> tuple[int, dict[str, float]]:
        bench.trace.unlink(missing_ok=True)
        time.sleep(RECLAIM_SECONDS)
        run = bench.profbpf(*window(steps), *options, observe=observe)
        return bench.count_in_trace(SPAN), run.facts

    each_step = capture(10)[0] / 10
    (few, small), (many, large) = (capture(math.ceil(n / each_step)) for n in (1e6, 1.001e7))
    growth = (large["export"] / many) / (small["export"] / few)
    own_growth = (ticks[-1] / many) / (ticks[-2] / few)
    lost = small["lost"] + large["lost"]
    return Scale(many, lost, max(peaks), large["export"], growth, own_growth, reread[-1])
