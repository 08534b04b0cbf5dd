"""Loops that make trouble for a profiler. Each yields once a batch."""

import contextlib
import itertools
import os
import sys
import threading
import time

import gpus
import torch
from loops import Job, batches
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint

HOSTILE_LABELS = [
    'say "hi" \\ there',
    "two\nlines\r\t",
    "fire \U0001f525",
    "\x1b[2J\x1b]0;title\x07\u009b",
    b"bad \xff\xfe utf-8",
    "nul \0 inside",
    "",
    "m" * 500,
    "x" * 5000,
    "ProfilerStep#oops",
    "</text><script>alert(1)</script>&amp;]]>",
]


class FailsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise ValueError("planted")


def called_from_deep(levels, function):
    """Through C, so that the machine stack is deeper too."""
    return next(map(called_from_deep, [levels - 1], [function])) if levels else function()


def throwing():
    job = Job()
    for batch in batches(shuffle=True):
        with contextlib.suppress(RuntimeError), record_function("doomed"):
            torch.ones(2, 3) @ torch.ones(4, 5)
        called_from_deep(30, batch[0].cos)
        with contextlib.suppress(ValueError):
            FailsInBackward.apply(job.model.bias).sum().backward()
        yield job.train(batch)


def labelled():
    job = Job()
    with record_function("since before attaching"):
        for index, batch in enumerate(batches()):
            with record_function(f"iteration {index}"), record_function("inner"):
                job.train(batch)
            yield


def hostile():
    job = Job()
    for batch in batches():
        for label in HOSTILE_LABELS:
            with record_function(label):
                batch[0].cos()
        yield job.train(batch)


def interleaved():
    """first holds cos and sin, second holds sin and tan; straddler runs into the next step."""
    job, straddler = Job(), None
    for batch in batches():
        if straddler:
            batch[0].exp()
            straddler.__exit__(None, None, None)
        first, second = record_function("first"), record_function("second")
        first.__enter__()
        batch[0].cos()
        second.__enter__()
        batch[0].sin()
        first.__exit__(None, None, None)
        batch[0].tan()
        second.__exit__(None, None, None)
        straddler = record_function("straddler").__enter__()
        yield job.train(batch)


def stuck():
    """Waits between batches inside a label."""
    job = Job()
    for batch in batches():
        job.train(batch)
        with record_function("stuck"):
            yield


def threaded():
    job = Job()

    def helper():
        with record_function("helper"):
            torch.ones(3).cos()

    for batch in batches():
        threads = [threading.Thread(target=helper) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        yield job.train(batch)


def long_operators():
    job, matrix = Job(), torch.randn(1500, 1500)
    for batch in batches():
        torch.mm(matrix, matrix)
        yield job.train(batch)


def flood():
    """Each step is 300,000 operators, more than the ring holds."""
    job, tensor = Job(), torch.ones(1)
    for batch in batches():
        for _ in itertools.repeat(None, 300_000):
            tensor.neg_()
        yield job.train(batch)


def racing():
    """Four threads run 15,000 operators each outside the GIL, each on tensors of its own rank."""
    job = Job()
    lists = [[torch.ones([1] * rank)] * 15_000 for rank in (2, 3, 4, 5)]
    for batch in batches():
        threads = [threading.Thread(target=torch._foreach_neg_, args=[own]) for own in lists]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        yield job.train(batch)


def forking():
    """Each step forks a child that lives as long as this process, and gives its pid."""
    job = Job()
    lifeline, held = os.pipe()
    for batch in batches():
        job.train(batch)
        child = os.fork()
        if not child:
            os.close(held)
            os.read(lifeline, 1)
            os._exit(0)
        yield child


def execs():
    job = Job()
    for batch in itertools.islice(batches(), 4):
        yield job.train(batch)
    os.execv(sys.executable, [sys.executable, "-c", "print('ran', flush=True); input()"])


class Wraps(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, module):
        return module(tensor)

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.03)
        return gradient, None


class Sleepy(torch.nn.Module):
    def forward(self, tensor):
        result = tensor.relu()
        time.sleep(0.03)
        return result


class Owner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.linear = Sleepy(), torch.nn.Linear(4, 4)

    def forward(self, tensor):
        hidden = Wraps.apply(self.linear(tensor), self.inner)
        return checkpoint(self.linear, hidden, use_reentrant=True)


def wrapping():
    model = Owner()
    for batch in batches():
        model(batch[0]).sum().backward()
        yield


NOVELTIES = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cosh", "digamma", "erfc"]
NOVELTIES += ["erfinv", "exp2", "expm1", "floor", "frac", "i0", "lgamma", "log10", "log1p", "log2"]
NOVELTIES += ["sinc", "sinh", "tan", "trunc"]


def with_novelties():
    """On an order of N, a batch also calls so many operators that nothing else does."""
    job = Job()
    for batch in batches():
        while gpus.orders:
            for name in NOVELTIES[: int(gpus.orders.pop())]:
                getattr(batch[0], name)()
        yield job.train(batch)
