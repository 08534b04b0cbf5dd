"""Runs one of the loops, with no profiler code unless --oracle asks for torch.profiler's trace."""

import argparse
import itertools
import os
import sys
import time

import loops
import models
import oddities
import torch


def find(name):
    if name in models.MODELS:
        return models.training(name)
    return getattr(loops if hasattr(loops, name) else oddities, name)()


def run_gated(loop):
    """One batch for each line of input, until the input ends."""
    for _ in sys.stdin:
        print(repr(next(loop)), flush=True)


def run_free(loop, steps, pause):
    for _ in itertools.islice(loop, steps):
        time.sleep(pause)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("loop")
    parser.add_argument("--gated", action="store_true")
    parser.add_argument("--before", type=int, default=2, help="batches before 'ready'")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--pause", type=float, default=0.02)
    parser.add_argument("--oracle", help="where torch.profiler writes; needs --gated")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    loop = find(args.loop)
    run_free(loop, args.before, 0)
    print("ready", os.getpid(), flush=True)
    if args.oracle:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            for number, _ in enumerate(sys.stdin):
                with torch.profiler.record_function(f"ProfilerStep#{number}"):
                    result = next(loop)
                print(repr(result), flush=True)
        profiler.export_chrome_trace(args.oracle)
    elif args.gated:
        run_gated(loop)
    else:
        run_free(loop, args.steps, args.pause)


if __name__ == "__main__":
    main()
