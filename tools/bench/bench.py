"""Drives one workload.py, under each way of profiling."""

import json
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Optional

WINDOW_STEPS = 200
AGENT = "--inject=always"
NEIGHBOURS = 10
SETTLING_SECONDS = 0.3


def pipe(stream: Optional[IO[str]]) -> IO[str]:
    assert stream is not None
    return stream


def await_attaching(profbpf: subprocess.Popen[str]) -> None:
    """With no steps to wait, that is announced once the next step would be recorded."""
    if not any("attached to" in line for line in pipe(profbpf.stderr)):
        sys.exit(f"failed: {profbpf.args!r}")


def window(steps: int) -> list[str]:
    return ["--wait=0", "--warmup=0", f"--active={steps}"]


def spread(values: list[float], scale: float = 1, digits: int = 0) -> str:
    low, middle, high = (f(values) / scale for f in (min, statistics.median, max))
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


@dataclass
class Run:
    """One stretch of training, as the trainer timed it. Times are in nanoseconds."""

    began: int
    edges: list[int]
    ended: int
    torch: str
    window: tuple[float, float] = (0, float("inf"))
    usual: float = 0
    facts: dict[str, float] = field(default_factory=dict)
    around: list["Run"] = field(default_factory=list)  # stretches whose loss counts too

    def steps(self) -> list[int]:
        first, last = self.window
        return [b - a for a, b in zip(self.edges, self.edges[1:]) if first <= a and b <= last]

    def step(self) -> float:
        return statistics.median(self.steps())

    def added(self) -> float:
        return statistics.mean(self.steps()) - self.usual

    def time_lost(self) -> float:
        runs = self, *self.around
        return sum(run.ended - run.began - self.usual * (len(run.edges) - 1) for run in runs)

    def longest_stall(self) -> float:
        """A change of pace is no stall, so each step is held against the slower of its sides."""
        steps = [b - a for a, b in zip(self.edges, self.edges[1:])]
        stalls: list[float] = [self.edges[0] - self.began, self.ended - self.edges[-1]]
        for at, step in enumerate(steps):
            sides = steps[max(0, at - NEIGHBOURS) : at], steps[at + 1 : at + 1 + NEIGHBOURS]
            stalls.append(step - max(statistics.median(side) for side in sides if side))
        return max(stalls)


class Bench:
    def __init__(self, build: Path, name: str, scratch: Path) -> None:
        self.build, self.trace = build, scratch / "trace.json"
        command = [sys.executable, str(Path(__file__).with_name("workload.py")), name]
        self.trainer = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def __enter__(self) -> "Bench":
        self.ask("steps 20")  # it has imported torch once it answers
        return self

    def __exit__(self, *_: object) -> None:
        self.trainer.kill()
        self.trainer.communicate()

    def send(self, request: str) -> None:
        print(request, file=pipe(self.trainer.stdin), flush=True)

    def ask(self, request: str) -> Run:
        self.send(request)
        return Run(**json.loads(pipe(self.trainer.stdout).readline()))

    def train_for(self, seconds: float) -> Run:
        self.send("free")
        time.sleep(seconds)
        return self.ask("")

    def between_baselines(self, way: Callable[[], Run]) -> Run:
        """The machine's speed drifts, so the usual step is taken just before and just after."""
        self.trace.unlink(missing_ok=True)
        before = self.train_for(SETTLING_SECONDS)
        run = way()
        after = self.train_for(SETTLING_SECONDS)
        run.usual = statistics.mean(before.steps() + after.steps())
        return run

    def unprofiled(self) -> Run:
        return self.ask(f"steps {2 * WINDOW_STEPS}")

    def bare_callback(self, steps: object) -> str:
        return f"bare {steps} {self.build.resolve()}/tools/bench/bare_callback.so"

    def empty_probes(self) -> Run:
        """As under profbpf, the trainer runs on while they are placed and removed."""
        self.send("free")
        with self.under_empty_probes() as placing:
            before = self.ask("")
            run = self.ask(f"steps {WINDOW_STEPS}")
            self.send("free")
        run.facts, run.around = {"armed": placing}, [before, self.ask("")]
        return run

    def torch_profiler(self, kind: str, steps: int = WINDOW_STEPS) -> Run:
        run = self.ask(f"{kind} {steps} {self.trace}")
        run.window = (run.edges[-1 - steps], run.edges[-1])
        run.facts = {"export": self.trace.stat().st_ctime_ns - run.edges[-1]}
        return run

    def py_spy(self, program: Path) -> Run:
        """At its default rate, for as long as a window takes."""
        seconds = WINDOW_STEPS * self.ask("steps 20").step() / 1e9
        options = [f"--pid={self.trainer.pid}", "--format=speedscope", f"--output={self.trace}"]
        self.send("free")
        with subprocess.Popen(
            [program, "record", *options], stdout=subprocess.PIPE, text=True
        ) as spy:
            if "Sampling" not in pipe(spy.stdout).readline():
                sys.exit("py-spy failed")
            first = time.time_ns()
            time.sleep(seconds)
            last = time.time_ns()
            spy.send_signal(signal.SIGINT)
            spy.communicate()
        run = self.ask("")
        run.window, run.facts = (first, last), {"export": self.trace.stat().st_ctime_ns - last}
        return run

    def command(self, *options: str) -> list[str]:
        fixed = [f"--pid={self.trainer.pid}", f"--json-trace-path={self.trace}"]
        return [str(self.build / "profbpf"), *fixed, *options]

    def profbpf(self, *options: str, observe: Callable[[int], None] = lambda _: None) -> Run:
        self.send("free")
        launched = time.time_ns()
        with subprocess.Popen(
            self.command(*options),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env={},
        ) as profbpf:
            await_attaching(profbpf)
            attached = time.time_ns()
            observe(profbpf.pid)
            profbpf.communicate()
        run = self.ask("")
        if profbpf.returncode:
            sys.exit(f"failed: {profbpf.args!r}")

        with self.trace.open("rb") as file:  # too large to be worth parsing
            head = file.read(9999)
            file.seek(-999, 2)
            tail = file.read()
        keys = b"baseTimeNanoseconds", b"lost_events"
        base, lost = (int(re.findall(rb'"%s": (\d+)' % key, head)[0]) for key in keys)
        first, last = (base + 1000 * int(ts) for ts in re.findall(rb'"ts": (\d+)', tail)[-2:])
        if (AGENT in options) != (b'"operator_source": "agent"' in head):
            sys.exit("the agent could not be loaded")
        run.window = (first, last)
        finished = self.trace.stat().st_ctime_ns
        armed = first if b"moved from step" in head else attached
        run.facts = {"armed": armed - launched, "export": finished - last, "lost": lost}
        return run

    def count_in_trace(self, text: bytes) -> int:
        with self.trace.open("rb") as file:
            return sum(text in line for line in file)

    @contextmanager
    def under_profbpf(self, *options: str) -> Iterator[None]:
        self.send("free")
        with subprocess.Popen(
            self.command(*options), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as profbpf:
            await_attaching(profbpf)
            time.sleep(SETTLING_SECONDS)
            self.ask("")
            yield
            profbpf.terminate()
            profbpf.communicate()

    @contextmanager
    def under_empty_probes(self, *sites: int) -> Iterator[int]:
        command = [str(self.build / "tools/bench/empty_probes"), str(self.trainer.pid)]
        command += map(str, sites)
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as probes:
            placing = pipe(probes.stdout).readline()
            if not placing:
                sys.exit("empty_probes failed")
            yield int(placing)
