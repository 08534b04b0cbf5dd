"""Trainers in tight corners, and hostile ones."""

import ctypes
import itertools
import os
import sys
import threading
import time

import gpus
import seccomp
import torch
from loops import Job, batches, plain

THREADS = 200

# All that the loop needs once it is running.
ALLOWED = """brk clock_gettime clock_nanosleep exit_group futex getpid gettid madvise mmap mprotect
    munmap read rt_sigaction rt_sigreturn sched_yield write"""


def many_threads():
    """In each step, each of many threads calls aten::cos once."""
    barrier, values = threading.Barrier(THREADS + 1), torch.ones(4)

    def work():
        while True:
            barrier.wait()
            values.cos()
            barrier.wait()

    for _ in range(THREADS):
        threading.Thread(target=work, daemon=True).start()
    for loss in plain():
        barrier.wait()
        barrier.wait()
        yield loss


def allow_listed():
    loop = plain()
    for _ in range(6):
        next(loop)
    seccomp.apply(seccomp.KILL_PROCESS, [(name, seccomp.ALLOW, []) for name in ALLOWED.split()])
    return loop


def word(address):
    return ctypes.c_uint64.from_address(address)


def address_of(frame):
    return word(id(frame) + 24).value if sys.version_info >= (3, 11) else id(frame)


def train_below_a_broken_frame(job):
    """Its caller's link to the frame before leads back here, or nowhere. It never returns."""
    inner, outer = address_of(sys._getframe(0)), address_of(sys._getframe(1))
    link = next(at for at in range(0, 96, 8) if word(inner + at).value == outer)
    word(outer + link).value = {"cyclic": inner, "wild": 0x10008}[gpus.settings["frames"]]
    os.write(1, b"ready %d\n" % os.getpid())
    for batch in batches():
        job.train(batch)
        time.sleep(0.02)


def broken_frames():
    job = Job()
    job.train(next(batches()))
    train_below_a_broken_frame(job)


def costly_to_read():
    """Fetches from deep stacks, of a function whose line table is long and says nothing.

    They hold more lines than the service remembers, and fewer calls than make it stop reading.
    """
    depth, lines = 150, 3000
    source, job = batches(), Job()
    text = ["def descend(line):"]
    for first in range(0, lines, depth):
        last = first + depth - 1
        text += [f" if line <= {last}:"]
        text += [f"  if line == {n}: return descend({n + 1})" for n in range(first, last)]
        text += ["  return next(source)"]
    names = {"source": source}
    exec("\n".join(text), names)
    descend = names["descend"]
    table = {"co_linetable" if sys.version_info >= (3, 10) else "co_lnotab": bytes(200_000)}
    descend.__code__ = descend.__code__.replace(**table)
    for first in itertools.cycle(range(0, lines, depth)):
        yield job.train(descend(first))
