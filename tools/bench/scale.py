"""A window of ten million events, beside one of a million."""

import math
import mmap
import os
import time
from pathlib import Path
from typing import NamedTuple

from bench import Bench, window

SPAN = b'"ph": "X"'
# A virtual machine may hand freed memory back to its host within seconds. Until then, a file fills
# it several times as fast, which would favour the window that follows a large trace's removal.
RECLAIM_SECONDS = 10
# Some hundreds of megabytes stay for longer, which is enough for the small trace alone.
BALLAST_BYTES = 1 << 30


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


def capture(bench: Bench, steps: int, *options: str) -> dict[str, float]:
    seen: dict[str, float] = {}

    def observe(pid: int) -> None:
        seen["resident"] = resident_until_exit(pid)
        seen["ticks"], seen["reread"] = childrens_user_ticks(pid), bytes_from_disk(pid)

    bench.trace.unlink(missing_ok=True)
    time.sleep(RECLAIM_SECONDS)
    with mmap.mmap(-1, BALLAST_BYTES) as ballast:
        ballast[:: mmap.PAGESIZE] = bytes(BALLAST_BYTES // mmap.PAGESIZE)
        run = bench.profbpf(*window(steps), *options, observe=observe)
    return run.facts | seen | {"events": bench.count_in_trace(SPAN)}


def measure_scale(bench: Bench, *options: str) -> Scale:
    """The machine's speed drifts, so there is a small window on each side of the large one."""
    each_step = capture(bench, 10, *options)["events"] / 10
    before, large, after = windows = [
        capture(bench, math.ceil(events / each_step), *options) for events in (1e6, 1.001e7, 1e6)
    ]

    def growth(key: str) -> float:
        usual = (before[key] + after[key]) / (before["events"] + after["events"])
        return large[key] / large["events"] / usual

    return Scale(
        events=large["events"],
        lost=sum(one["lost"] for one in windows),
        resident_bytes=max(one["resident"] for one in windows),
        export_ns=large["export"],
        growth=growth("export"),
        own_growth=growth("ticks"),
        reread_bytes=large["reread"],
    )
