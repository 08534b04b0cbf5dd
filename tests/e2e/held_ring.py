"""Stands in for a thread that lost its CPU while writing a record. See include/ring_layout.h."""

import contextlib
import os
import re
import struct
from pathlib import Path

from processes import wait_until

BYTES, CAPACITY, READY = 64, 16 << 20, 1 << 31
SIZE = 64  # of zeros: a record from before the capture, which is passed over


def ring_address(pid):
    maps = re.findall(r"^(\w+)-(\w+) .*bpf-map", Path(f"/proc/{pid}/maps").read_text(), re.M)
    (start,) = (int(low, 16) for low, high in maps if int(high, 16) - int(low, 16) > CAPACITY)
    return start


@contextlib.contextmanager
def stopped(process):
    process.suspend()
    tasks = list(Path(f"/proc/{process.pid}/task").glob("*/syscall"))
    wait_until(lambda: all(task.read_text() != "running\n" for task in tasks))
    yield
    process.resume()


@contextlib.contextmanager
def unfinished_record(session, trainer):
    start = ring_address(session.pid)
    with open(f"/proc/{session.pid}/mem", "r+b", buffering=0) as memory:
        with stopped(trainer), stopped(session):
            used, head = struct.unpack("QQ", os.pread(memory.fileno(), 16, start))
            os.pwrite(memory.fileno(), struct.pack("QQ", used + SIZE, head + SIZE), start)
        yield
        if session.process.poll() is None:
            with stopped(session):
                place = start + BYTES + head % CAPACITY
                os.pwrite(memory.fileno(), struct.pack("I", SIZE | READY), place)
