"""Runs one of the loops, with no profiler code unless --oracle asks for torch.profiler's trace."""

import argparse
import itertools
import json
import os
import sys
import time

import inputs
import loops
import models
import oddities
import stacks
import torch


def find(name):
    if name in models.MODELS:
        return models.training(name)
    module = next(m for m in (loops, oddities, inputs, stacks) if hasattr(m, name))
    return getattr(module, name)()


def run_gated(loop):
    """One batch for each line of input, until the input ends."""
    for _ in sys.stdin:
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


def wait_for_arguments():
    """A spare process does the slow imports before a test needs it."""
    torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1).zero_grad()
    return json.loads(sys.stdin.readline())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("loop")
    parser.add_argument("--gated", action="store_true")
    parser.add_argument("--before", type=int, default=2, help="batches before 'ready'")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--pause", type=float, default=0.02)
    parser.add_argument("--oracle", help="where torch.profiler writes; needs --gated")
    parser.add_argument("--all", action="store_true", help="the oracle's options")
    args = parser.parse_args(sys.argv[1:] or wait_for_arguments())

    torch.manual_seed(0)
    torch.set_num_threads(1)
    loop = find(args.loop)
    run_free(loop, args.before, 0)
    print("ready", os.getpid(), flush=True)
    if args.oracle:
        run_under_oracle(loop, args.oracle, args.all)
    elif args.gated:
        run_gated(loop)
    else:
        run_free(loop, args.steps, args.pause)


if __name__ == "__main__":
    main()
