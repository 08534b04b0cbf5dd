"""A default capture of eight ranks with eight DataLoader workers each, and of the same without."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import pipe, spread
from goals import Goal, check

RANKS = WORKERS = 8
# From the command's start: while it attaches, while it places probes, and while it records.
INTERRUPTS_AFTER = (0.4, 0.8, 1.2, 1.6, 2.0, 3.0)
TRAINER = """
import os, sys, time, torch
from torch import distributed
meeting, workers = sys.argv[1:]
distributed.init_process_group("gloo", f"file://{meeting}", rank=int(os.environ["RANK"]),
                               world_size=int(os.environ["WORLD_SIZE"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
loader = torch.utils.data.DataLoader(torch.randn(40_000, 32), 4, num_workers=int(workers))
for step, batch in enumerate(loader):
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()
    time.sleep(0.04)
    if step == 10:
        print(flush=True)
"""


@contextmanager
def running_job(workers: int, meeting: Path) -> Iterator[str]:
    """Yields the ranks' pids, as --pid takes them."""
    env = os.environ | {
        "WORLD_SIZE": str(RANKS),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-W", "ignore", "-c", TRAINER, str(meeting), str(workers)]
    with ExitStack() as stack:
        ranks = []
        for rank in range(RANKS):
            process = subprocess.Popen(
                command,
                env=env | {"RANK": str(rank)},
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        for process in ranks:
            stack.callback(process.send_signal, signal.SIGSTOP)  # or it sees the others die
            pipe(process.stdout).readline()
        yield ",".join(str(process.pid) for process in ranks)


def seconds_to_capture(command: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - began


def seconds_to_end(command: list[str], after: float) -> float:
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, "--active=1000"], stdout=quiet, stderr=quiet) as capture:
        time.sleep(after)
        began = time.monotonic()
        capture.send_signal(signal.SIGINT)
    return time.monotonic() - began


def measure(build: Path, workers: int) -> tuple[float, float]:
    """The time of a capture whose sites are cached, and the longest from Ctrl-C to the exit."""
    with tempfile.TemporaryDirectory() as scratch, running_job(workers, Path(scratch, "m")) as pids:
        command = [str(build / "profbpf"), f"--pid={pids}", "-o", scratch]
        seconds_to_capture(command)
        whole = seconds_to_capture(command)
        return whole, max(seconds_to_end(command, after) for after in INTERRUPTS_AFTER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rounds = [(measure(args.build, 0), measure(args.build, WORKERS)) for _ in range(args.rounds)]

    for title, runs in zip(("without workers", "with workers"), zip(*rounds)):
        captures, ends = (spread(list(values), digits=2) for values in zip(*runs))
        print(f"{title}: capture {captures} s; slowest Ctrl-C {ends} s")
    goals = [
        Goal("capture with workers / without", [many[0] / none[0] for none, many in rounds], 2),
        Goal("slowest Ctrl-C, s", [max(none[1], many[1]) for none, many in rounds], 1),
    ]
    sys.exit(not check(goals))


if __name__ == "__main__":
    main()
