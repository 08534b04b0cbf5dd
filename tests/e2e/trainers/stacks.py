"""Loops that note their own Python stack wherever they call aten::cos."""

import ctypes
import os
import sys
import threading
import time

import torch
from loops import Job, batches
from torch import nn

TENSOR = torch.ones(2)
NOTED = []


def noted():
    """Gives a tensor, so that the operator's call can share a line with this one."""
    frames, frame = [], sys._getframe(1)
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append(f"{frame.f_code.co_filename}({frame.f_lineno}): {name}")
        frame = frame.f_back
    NOTED.append(";".join(frames))
    return TENSOR


class Outer:
    class Inner(nn.Module):
        def forward(self, count):
            for _ in range(count):
                noted().cos()
            return [noted().cos() for _ in range(1)]


def größe_张量():
    try:
        raise ValueError
    except ValueError:
        yield noted().cos()


def far_apart():
    """Compiled here, so that its lines jump further than one byte of a line table can say."""
    body = (
        "    for i in range(2):\n        noted().cos()\n" + "\n" * 400 + "        noted().cos()\n"
    )
    scope = {"noted": noted}
    exec(compile("def jumps():\n" + body, "<generated>", "exec"), scope)
    return scope["jumps"]


def call_everywhere(module, jumps):
    NOTED.clear()
    module(2)
    list(größe_张量())
    sorted(
        [1],
        key=lambda _: noted().cos(),
    )
    jumps()
    thread = threading.Thread(target=lambda: noted().cos())
    thread.start()
    thread.join()
    return list(NOTED)


def noting():
    job, module, jumps = Job(), Outer.Inner(), far_apart()
    for batch in batches():
        job.train(batch)
        yield call_everywhere(module, jumps)


def noting_among_idle_threads():
    for _ in range(150):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return noting()


def page_out_files():
    madvise, page_out = ctypes.CDLL(None).madvise, 21
    madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    with open("/proc/self/maps") as maps:
        for line in maps.readlines():
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if "/" in line and "x" not in line.split()[1]:
                madvise(start, end - start, page_out)


def noting_after_fork():
    """Goes on in a child, which has none of the files' pages mapped, and keeps dropping them."""
    if child := os.fork():
        os._exit(os.waitpid(child, 0)[1])

    def loop():
        for stacks in noting():
            page_out_files()
            yield stacks

    return loop()


def deep():
    def descend(levels):
        return descend(levels - 1) if levels else noted().cos()

    job = Job()
    for batch in batches():
        NOTED.clear()
        descend(0)
        descend(256 - len(NOTED.pop().split(";")))
        descend(300)
        job.train(batch)
        yield list(NOTED)


def spin():
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        sum(range(1000))


def nap():
    time.sleep(0.05)


def spinning():
    job = Job()
    for batch in batches():
        spin()
        nap()
        yield job.train(batch)


def noting_deeply():
    """Enough deep stacks to run over the ends of the agent's chunks."""
    module, jumps = Outer.Inner(), far_apart()
    for deepest in deep():
        yield [*deepest, *call_everywhere(module, jumps), *descend_often()]


def descend_often():
    def descend(levels):
        return descend(levels - 1) if levels else noted().cos()

    NOTED.clear()
    for levels in range(200, 220):
        descend(levels)
    return list(NOTED)
