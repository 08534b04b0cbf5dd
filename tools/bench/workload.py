"""A trainer that times its own steps. Each request on stdin gets one line of JSON.

free           train until the next line comes
steps N        train N steps
torch N OUT    train N steps under torch.profiler, and export its trace if OUT is given
all N OUT      the same with shapes, FLOPs, memory, stacks and modules
schedule N OUT the same as `torch`, after a step of waiting and one of warmup
bare N LIB     train N steps under that library's bare callback
"""

import ctypes
import gc
import json
import select
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

ALL_OPTIONS = ["record_shapes", "with_flops", "profile_memory", "with_stack", "with_modules"]
ON_CPU = [torch.profiler.ProfilerActivity.CPU]


def model_and_batch(name: str) -> tuple[nn.Module, torch.Tensor]:
    if name == "op-bound":
        parts = (part for _ in range(24) for part in (nn.Linear(16, 16), nn.ReLU()))
        return nn.Sequential(*parts), torch.randn(8, 16)
    if name == "cnn":
        blocks = (
            nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
            for _ in range(8)
        )
        return nn.Sequential(*blocks), torch.randn(8, 16, 16, 16)
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(8, 32, 64)


def build(name: str) -> Callable[[], None]:
    model, batch = model_and_batch(name)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def train(step: Callable[[], None], more: Callable[[int], bool]) -> list[int]:
    """The wall time before the first step and after each."""
    edges = [time.time_ns()]
    while more(len(edges) - 1):
        step()
        edges.append(time.time_ns())
    return edges


def profile(step: Callable[[], None], kind: str, count: int, paths: list[str]) -> list[int]:
    def announced_step() -> None:
        if next(numbers):
            profiler.step()
        step()

    scheduled = kind == "schedule"
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=count) if scheduled else None
    count += 2 * scheduled
    numbers = iter(range(count))
    options = dict.fromkeys(ALL_OPTIONS, kind == "all")
    with torch.profiler.profile(activities=ON_CPU, schedule=schedule, **options) as profiler:
        edges = train(announced_step if scheduled else step, lambda done: done < count)
    for path in paths:
        profiler.export_chrome_trace(path)
    return edges


def serve(step: Callable[[], None], request: list[str]) -> dict[str, object]:
    began = time.time_ns()
    if request[0] == "free":
        edges = train(step, lambda _: not select.select([sys.stdin], [], [], 0)[0])
    elif request[0] == "steps":
        edges = train(step, lambda done: done < int(request[1]))
    elif request[0] == "bare":
        callback = ctypes.CDLL(request[2]).bare_callback
        callback(True)
        edges = train(step, lambda done: done < int(request[1]))
        callback(False)
    else:
        edges = profile(step, request[0], int(request[1]), request[2:])
        gc.collect()  # or freeing the profile would count against some other way
    return {"began": began, "edges": edges, "ended": time.time_ns(), "torch": torch.__version__}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # or steps slow down as the gradients vanish
    step = build(sys.argv[1])
    step()
    gc.freeze()  # or a full collection, which is no profiler's doing, passes for a stall
    with open(sys.stdin.fileno(), "rb", buffering=0) as requests:  # select() must see every line
        for line in requests:
            if line.strip():
                print(json.dumps(serve(step, line.decode().split())), flush=True)


if __name__ == "__main__":
    main()
