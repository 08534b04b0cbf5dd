"""Loops with one fault each. They measure it themselves, and put the figure into a label."""

import contextlib
import gc
import importlib
import io
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gpus
import torch
from loops import Job, batches
from torch.utils.data import DataLoader, Dataset


def go_first():
    """Other tests run beside it, and must not give it a second fault."""
    if os.geteuid() == 0:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))


def tell(amount):
    with torch.profiler.record_function(f"measured {int(amount)}"):
        pass


@contextlib.contextmanager
def measured(clock=time.perf_counter_ns):
    start = clock()
    yield
    tell(clock() - start)


def compute(seconds):
    matrix, end = torch.ones(256, 256), time.thread_time() + seconds
    while time.thread_time() < end:
        matrix @ matrix


def steps(first=True):
    job = Job()
    if first:
        go_first()
    for batch in batches():
        compute(0.01)
        job.train(batch)
        yield


def healthy():
    gc.freeze()
    return steps()


class Slow(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, _):
        end = time.thread_time() + 0.04
        while time.thread_time() < end:
            sum(range(10_000))  # the fault: data_wait
        return [torch.ones(4)]


def slow_data():
    job = Job()
    go_first()
    loader = iter(DataLoader(Slow(), 2, num_workers=int(gpus.settings["workers"])))
    while True:
        with measured():
            batch = next(loader)
        yield job.train(batch)


def restarting_workers():
    def start_slowly(_):
        time.sleep(0.15)

    job = Job()
    go_first()
    loader = DataLoader([[torch.ones(4)]] * 8, 2, num_workers=1, worker_init_fn=start_slowly)
    while True:
        for batch in loader:
            yield job.train(batch)


def checkpointing():
    job, loader = Job(), DataLoader([[torch.ones(4)]] * 3, 1)
    go_first()
    while True:
        for batch in loader:
            yield job.train(batch)
        state = job.model.state_dict()
        with measured():
            time.sleep(0.1)
            torch.save(state, io.BytesIO())


def collecting():
    objects, every = [[] for _ in range(100_000)], int(gpus.settings.get("every", 1))
    for index, _ in enumerate(steps()):
        if index % every == 0:
            with measured():
                gc.collect()  # the fault: gc
        yield objects and None


def runnable_ns():
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def gil_hog():
    def hog():
        while True:
            sum(range(10_000))  # the fault: gil

    def waited_ns():
        return time.perf_counter_ns() - time.thread_time_ns()

    threading.Thread(target=hog, daemon=True).start()
    loop = steps()
    while True:
        with measured(waited_ns):
            next(loop)
            for _ in range(20):
                time.sleep(0.0001)  # it lets go of the GIL
            yield


def pinned_steps(clock):
    while True:
        with measured(clock):
            compute(0.03)  # the fault: cpu_throttled, cpu_contention
            yield


def throttled():
    group = Path(gpus.settings["cgroup"])

    def throttled_ns():
        stat = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
        return int(stat.get("throttled_time") or stat["throttled_usec"] + "000")

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    (group / "cgroup.procs").write_text("0")
    return training_beside(pinned_steps(throttled_ns))


def crowded():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for _ in range(2):
        subprocess.Popen(["sh", "-c", "while :; do :; done"])
    return training_beside(pinned_steps(runnable_ns))


def training_beside(work):
    job = Job()
    for batch, _ in zip(batches(), work):
        yield job.train(batch)


def slow_server():
    script = "import time\nwhile True: input(); time.sleep(0.03); print(flush=True)"
    server = subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, bufsize=0)
    for _ in steps():
        with measured():
            server.stdin.write(b"\n")
            server.stdout.read(1)  # the fault: io_wait
        yield


def recompiling():
    dynamo = importlib.import_module("torch._dynamo")
    dynamo.config.cache_size_limit = dynamo.config.accumulated_cache_size_limit = 10**6
    function = torch.compile(lambda x: x.sin().cos().sum(), backend="aot_eager", dynamic=False)
    for size, _ in enumerate(steps()):
        with measured():
            function(torch.ones(size + 2, requires_grad=True))  # the fault: recompile
        yield


def leaking():
    kept = []
    for _ in steps():
        kept.append(torch.ones(3 << 17))  # the fault: memory_growth
        tell(kept[-1].nbytes)
        yield
