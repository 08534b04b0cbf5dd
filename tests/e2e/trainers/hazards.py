"""Trainers in tight corners, and hostile ones."""

import ctypes
import itertools
import os
import random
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
    """Each fetch has a new, deep stack, of functions whose line tables are long and say nothing."""

    def descend(depth):
        return random.choice(kinds)(depth - 1) if depth else next(source)

    table = {"co_linetable" if sys.version_info >= (3, 10) else "co_lnotab": bytes(200_000)}
    kinds, source, job = [], batches(), Job()
    for number in range(4):
        code = descend.__code__.replace(co_firstlineno=number + 1, **table)
        kinds.append(type(descend)(code, globals(), closure=descend.__closure__))
    for _ in itertools.count():
        yield job.train(descend(150))
