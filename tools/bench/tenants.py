"""Forks trainers for serve.py, and answers each request with a number.

start COUNT LAYERS   that many trainers, with steps of 50 ms
idle N               trainer N, which waits for `time`; answers with its pid
time N               the nanoseconds that it takes for some tiny steps
end                  ends them all
"""

import multiprocessing
import sys
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TIMED_STEPS = 50
BATCHES = DataLoader(TensorDataset(torch.ones(TIMED_STEPS, 4)))


def train(layers: int, epochs: Iterable[int], pause: float) -> None:
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers)))
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    for _ in epochs:
        for (batch,) in BATCHES:
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            if pause:
                time.sleep(pause)


def time_on_request(requests: Connection) -> None:
    while requests.recv():
        began = time.perf_counter_ns()
        train(1, [0], 0)
        requests.send(time.perf_counter_ns() - began)


def main() -> None:
    torch.set_num_threads(1)
    context = multiprocessing.get_context("fork")
    idle: dict[str, Connection] = {}
    train(1, [0], 0)
    for line in sys.stdin:
        request, *words = line.split()
        answer = 0
        if request == "start":
            for _ in range(int(words[0])):
                arguments = int(words[1]), range(sys.maxsize), 0.05
                context.Process(target=train, args=arguments, daemon=True).start()
        elif request == "idle":
            idle[words[0]], theirs = context.Pipe()
            waiting = context.Process(target=time_on_request, args=[theirs], daemon=True)
            waiting.start()
            answer = waiting.pid or 0
        elif request == "time":
            idle[words[0]].send(True)
            answer = idle[words[0]].recv()
        else:
            for child in context.active_children():
                child.kill()
                child.join()
        print(answer, flush=True)


if __name__ == "__main__":
    main()
