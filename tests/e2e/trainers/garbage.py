"""Trainers that collect garbage in the ways that CPython allows."""

import gc
import os
import sys
import threading

import faults
import torch
from loops import plain
from torch.utils.data import DataLoader


def collections_so_far():
    return sum(generation["collections"] for generation in gc.get_stats())


def littering():
    """Collects only unasked, and only inside a label. Each step gives CPython's own count."""
    gc.disable()
    for _ in plain():
        before = collections_so_far()
        with torch.profiler.record_function("litter"):
            gc.enable()
            kept = [[] for _ in range(30_000)]
            gc.disable()
        yield kept and collections_so_far() - before


class Meddler:
    """While it is being collected, it and another thread ask for further collections."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        with torch.profiler.record_function("finalizer"):
            gc.collect()
            other = threading.Thread(target=gc.collect)
            other.start()
            other.join()


def meddling():
    gc.disable()
    for loss in plain():
        Meddler()
        gc.collect(0)
        yield loss


def slow_callback():
    def call_back(phase, _):
        with torch.profiler.record_function(f"callback {phase}"):
            faults.compute(0.03)

    gc.disable()
    gc.callbacks.append(call_back)
    for loss in plain():
        gc.collect(0)
        yield loss


def collect_all(items):
    gc.collect()
    return items


def collecting_worker():
    gc.disable()
    loader = iter(DataLoader(range(10**6), num_workers=1, collate_fn=collect_all))
    for loss in plain():
        yield next(loader) and loss


class Sleeper:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        os.write(1, b"asleep\n")
        sys.stdin.readline()


def asleep_in_a_collection():
    """After its first steps, each takes a second line of input, which a finalizer waits for."""
    gc.disable()
    loop = plain()
    yield from (next(loop), next(loop))
    gc.freeze()  # so that little is left to do once it wakes
    for loss in loop:
        Sleeper()
        gc.collect(0)
        yield loss
