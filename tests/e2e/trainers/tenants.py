"""The jobs on a shared node. Their settings are those of gpus.py."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import gpus
import loops
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Remote(TensorDataset):
    def __getitem__(self, index):
        time.sleep(float(gpus.settings.get("fetch", 0)))
        return super().__getitem__(index)


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(100))


def tenant():
    """SIGUSR2 makes each step 60 ms longer. The order "exec" makes it another program."""
    job, extra = loops.Job(), []
    signal.signal(signal.SIGUSR2, lambda *_: extra.append(0.06))
    job.train([torch.ones(1, 4)])  # imports, while it is still root
    for cgroup in filter(None, gpus.settings.get("cgroups", "").split(",")):
        Path(cgroup, "cgroup.procs").write_text("0")
    if "uid" in gpus.settings:
        os.setresgid(*[int(gpus.settings["uid"])] * 3)
        os.setresuid(*[int(gpus.settings["uid"])] * 3)
    data = 0.0
    began = time.monotonic()
    for count, batch in enumerate(DataLoader(Remote(torch.randn(10**6, 4)), 1), 1):
        data += time.monotonic() - began
        if "exec" in gpus.orders:
            print(None, flush=True)
            os.execv(sys.executable, [sys.executable, "-c", "input()"])
        loss = job.train(batch)
        spin(float(gpus.settings.get("spin", 0)))
        time.sleep(sum(extra))
        yield {"loss": loss, "data": data, "count": count}
        began = time.monotonic()


def many_nodes(labelled=True):
    """Some 400 autograd nodes a step."""
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(100)))
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    while True:
        model(torch.ones(1, 4)).sum().backward()
        if labelled:
            optimizer.step()
        yield


def many_nodes_unlabelled():
    return many_nodes(labelled=False)


def spawning():
    """It has torch, starts two trainers as torch.multiprocessing does, and never steps itself."""
    torch.multiprocessing.start_processes(train_for_ever, nprocs=2, join=False, daemon=True)
    while True:
        yield


def train_for_ever(_):
    torch.set_num_threads(1)
    for _ in loops.plain():
        time.sleep(0.02)


def retitled():
    """Does what setproctitle does: moves the environment to the heap, and erases the original."""
    libc, loop = ctypes.CDLL(None), loops.plain()
    next(loop)  # whose imports set variables
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = int(fields[45]), int(fields[48])  # of the arguments, and of the environment
    libc.clearenv()
    if gpus.settings.get("environment") != "cleared":
        for name, value in os.environb.items():
            libc.setenv(name, value, 1)
    ctypes.memmove(start, b"trainer".ljust(end - start, b"\0"), end - start)
    return loop


def opting_out():
    for _ in loops.plain():
        if "opt-out" in gpus.orders:
            os.environ["PROFBPF_EXCLUDE"] = "1"
        yield
