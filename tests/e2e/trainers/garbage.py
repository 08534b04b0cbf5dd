"""Trainers that collect garbage in the ways that CPython allows."""

import gc
import threading

import faults
import torch
from loops import plain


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
