"""Runs one of the loops, with no profiler code unless --oracle asks for torch.profiler's trace."""

import argparse
import itertools
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import agents
import allocators
import faults
import frameworks
import garbage
import gpus
import hazards
import inputs
import loops
import models
import oddities
import ranks
import stacks
import tenants
import torch


def find(name):
    if name in models.MODELS:
        return models.training(name)
    modules = [loops, oddities, inputs, stacks, agents, gpus, ranks, frameworks, faults, tenants]
    modules += [allocators, garbage, hazards]
    module = next(module for module in modules if hasattr(module, name))
    return getattr(module, name)()


def run_gated(loop):
    """One batch for each line of input, until the input ends."""
    for line in sys.stdin:
        gpus.orders += line.split()
        print(repr(next(loop)), flush=True)


def run_free(loop, steps, pause):
    for _ in itertools.islice(loop, steps):
        time.sleep(pause)


def run_under_oracle(loop, path, detailed):
    options = dict.fromkeys(["record_shapes", "with_flops", "profile_memory"], detailed)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, **options) as profiler:
        for number, _ in enumerate(sys.stdin):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                result = next(loop)
            print(repr(result), flush=True)
    profiler.export_chrome_trace(path)
    rows = {row.key: row.flops for row in profiler.key_averages()}
    with open(path + ".rows", "w") as file:
        json.dump(rows, file)
    table = {
        row.key: (row.count, row.self_cpu_time_total, row.cpu_time_total, row.flops)
        for row in profiler.key_averages()
    }
    Path(path + ".table").write_text(json.dumps(table))


def serve_forks():
    """Imports once, and returns its arguments in each child. forker.py is the other end."""
    torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1).zero_grad()
    requests = socket.socket(fileno=os.dup(0))
    while True:
        arguments, streams, _, _ = socket.recv_fds(requests, 1 << 16, 3)
        if not arguments:
            sys.exit()
        if between := os.fork():
            os.waitpid(between, 0)
            requests.send(b"orphaned")
        elif child := os.fork():
            requests.send(b"%d" % child)
            os._exit(0)
        else:
            break
        for stream in streams:
            os.close(stream)
    os.setsid()
    requests.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return json.loads(arguments)


def keep_busy_for_agent(work):
    deadline, maps = time.monotonic() + 60, Path("/proc/self/maps")
    while "profbpf-shared" not in maps.read_text() and time.monotonic() < deadline:
        for _ in range(100):
            work.neg_()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("loop")
    parser.add_argument("--gated", action="store_true")
    parser.add_argument("--before", type=int, default=2, help="batches before 'ready'")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--pause", type=float, default=0.02)
    parser.add_argument("--oracle", help="where torch.profiler writes; needs --gated")
    parser.add_argument("--all", action="store_true", help="the oracle's options")
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, for gpus.py")
    args = parser.parse_args(sys.argv[1:] or serve_forks())
    gpus.settings.update(setting.split("=", 1) for setting in args.set)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    work = torch.zeros(100_000)
    signal.signal(signal.SIGUSR1, lambda *_: keep_busy_for_agent(work))
    loop = find(args.loop)
    run_free(loop, args.before, 0)
    os.write(1, b"ready %d\n" % os.getpid())
    if args.oracle:
        run_under_oracle(loop, args.oracle, args.all)
    elif args.gated:
        run_gated(loop)
    else:
        run_free(loop, args.steps, args.pause)


if __name__ == "__main__":
    main()
