"""Loops for what only the agent sees, and for what could go wrong with one inside."""

import _ctypes
import ctypes
import importlib
import json
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import types
from pathlib import Path

import seccomp
import torch
from loops import Job, batches, plain
from torch import nn


def custom_operators():
    library = torch.library.Library("shop", "DEF")
    library.define("scale(Tensor values, float factor) -> Tensor")
    library.impl("scale", lambda values, factor: values.mul(factor), "CPU")
    job = Job()
    for batch in batches():
        torch.ops.shop.scale(batch[0], 2.5)
        torch.ops.aten.cos.default(batch[0])
        yield job.train(batch)


def compiled():
    """Yields how many graphs were compiled so far."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{tempfile.gettempdir()}/inductor-{torch.__version__}"
    importlib.import_module("torch._inductor.config").compile_threads = 1
    job = Job()
    job.model = torch.compile(nn.Sequential(job.model, nn.GELU(), nn.Linear(1, 1)))
    for batch in batches():
        job.train(batch)
        yield torch._dynamo.utils.counters["stats"]["unique_graphs"]


def halved(values):
    return (values @ values).div(2)


def awaiting(values):
    return torch.jit.wait(torch.jit.fork(halved, values)).cos()


def scripted():
    """The script function suspends, and ends on another thread."""
    job, function, values = Job(), torch.jit.script(awaiting), torch.ones(300, 300)
    for batch in batches():
        for _ in range(3):
            function(values)
        yield job.train(batch)


def collective():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    job = Job()
    for batch in batches():
        distributed.all_reduce(torch.ones(100))
        yield job.train(batch)


def self_profiling():
    """Starts and stops torch.profiler in each step, and yields the operators that it saw."""
    job = Job()
    for batch in batches():
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
        ) as profiler:
            job.train(batch)
        raw = profiler.profiler.kineto_results.events()  # events() merges some, by their times
        yield sorted((event.name(), event.shapes()) for event in raw)


def endless_names():
    job = Job()
    library = torch.library.Library("shop", "FRAGMENT")
    for step, batch in enumerate(batches()):
        name = "n" * 2000 + str(step)
        library.define(f"{name}(Tensor[] values) -> ()")
        library.impl(name, lambda values: None, "CPU")
        getattr(torch.ops.shop, name)([batch[0]])
        yield job.train(batch)


def until_a_fork(loop):
    """Yields three batches, and returns only in a child, whose status the parent exits with."""
    for _ in range(3):
        yield next(loop)
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def handing_over():
    """A forked child trains on, and yields its pid and what it has mapped."""
    loop = plain()
    yield from until_a_fork(loop)
    for _ in loop:
        yield os.getpid(), "profbpf-shared" in Path("/proc/self/maps").read_text()


def under_runtime_filter():
    seccomp.apply_profile(json.loads(seccomp.RUNTIME_PROFILE.read_text()))
    return plain()


def killed_for_memfd():
    seccomp.apply_rule("memfd_create", seccomp.KILL_PROCESS)
    return plain()


def denied_memfd():
    seccomp.apply_rule("memfd_create", seccomp.ERRNO | 1)
    return plain()


def filtering_later():
    loop = plain()
    for _ in range(6):
        yield next(loop)
    seccomp.apply_rule("madvise", seccomp.ERRNO | 1)
    yield from loop


def without_descriptors():
    loop = plain()
    yield next(loop)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    yield from loop


def without_proc():
    libc, new_mounts, private_tree, detach = ctypes.CDLL(None), 0x20000, 0x44000, 2
    assert libc.unshare(new_mounts) == libc.mount(None, b"/", None, private_tree, None) == 0
    assert libc.umount2(b"/proc", detach) == 0
    return plain()


def losses_from(start):
    """The same five steps every time, with wide enough layers for vector code."""
    model = nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 64))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(start.flatten()[: parameter.numel()].view_as(parameter) / 8)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(start).softmax(-1).log().sin().sum()
        loss.backward()
        optimizer.step()
        losses.append((loss.item(), model[0].weight.grad.double().sum().item()))
    return losses


def disturb():
    """What hangs or kills a process when a thread is borrowed at the wrong moment."""
    _ctypes.dlclose(ctypes.CDLL("libanl.so.1")._handle)
    heap = [bytearray(100_000) for _ in range(20)]
    del heap


def checking():
    """Three threads repeat their steps, and a result that differs by a bit ends the process.

    Each line of input is answered, with the count of SIGRTMINs, once all have made a fresh pass.
    """
    torch.set_num_threads(2)
    state = types.SimpleNamespace(passes=[0, 0, 0], signals=0)
    starts = [torch.randn(256, 64) for _ in state.passes]
    expected = [losses_from(start) for start in starts]
    arrivals, writer = os.pipe()  # Python merges signals, but writes a byte here for each
    os.set_blocking(writer, False)
    os.set_blocking(arrivals, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGRTMIN, lambda *_: None)

    def make_pass(index):
        if (losses := losses_from(starts[index])) != expected[index]:
            print("changed:", losses, expected[index], file=sys.stderr, flush=True)
            os._exit(3)
        disturb()
        state.passes[index] += 1

    def repeat(index):
        while True:
            make_pass(index)

    def answer():
        for _ in sys.stdin:
            before = list(state.passes)
            while any(now < then + 2 for now, then in zip(state.passes, before)):
                time.sleep(0.002)
            os.write(writer, b"\0")
            state.signals += os.read(arrivals, 1 << 16).count(signal.SIGRTMIN)
            print(state.signals, flush=True)
        os._exit(0)

    for target, *arguments in [(repeat, 1), (repeat, 2), (answer,)]:
        threading.Thread(target=target, args=arguments, daemon=True).start()
    while True:
        yield make_pass(0)
