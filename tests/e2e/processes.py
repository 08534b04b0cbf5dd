"""Trainers and profbpf as the tests drive them. Every wait is for an event, under one deadline."""

import ast
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

from traces import Trace

TRAINERS = Path(__file__).parent / "trainers"
HOST_LIBRARIES = ("torch_cpu", "stdc++")
DEADLINE = 120
PUMP_PAUSE = 0.005  # between steps, which leaves the CPUs to profbpf
SOMEONE = {"SUDO_UID": "65534", "SUDO_GID": "65534"}
BARE_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "PATH": os.defpath}


class Lines:
    """A stream's lines so far, which can be waited on."""

    def __init__(self, stream):
        self.lines, self.ended, self.changed = [], False, threading.Condition()
        self.reader = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self.reader.start()

    def _read(self, stream):
        with stream:
            for line in stream:
                with self.changed:
                    self.lines.append(line.decode())
                    self.changed.notify_all()
        with self.changed:
            self.ended = True
            self.changed.notify_all()

    @property
    def text(self):
        return "".join(self.lines)

    def until(self, condition):
        with self.changed:
            self.changed.wait_for(lambda: condition() or self.ended, DEADLINE)
            assert condition(), f"it never came; the output was:\n{self.text}"

    def find(self, pattern):
        self.until(lambda: re.search(pattern, self.text))
        return re.search(pattern, self.text)


def spawn(command, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = [str(word) for word in command]
    return subprocess.Popen(words, start_new_session=True, **pipes | options)


class Process:
    def __init__(self, command, **options):
        self.adopt(spawn(command, **options))

    def adopt(self, process):
        self.process, self.pid = process, process.pid
        self.out, self.err = Lines(process.stdout), Lines(process.stderr)

    def wait(self):
        try:
            status = self.process.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it never ended; its errors were:\n{self.err.text}") from None
        self.out.reader.join(DEADLINE)
        self.err.reader.join(DEADLINE)
        return status

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def end(self):
        """Kills it with whatever it started, which shares its process group."""
        if self.process.returncode is None or not self.out.ended:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()


def trainer_command(python, *arguments, prefix=()):
    return [*prefix, python, TRAINERS / "run.py", *arguments]


class Trainer(Process):
    def __init__(self, process):
        self.adopt(process)

    def wait_until_ready(self):
        self.out.until(lambda: self.out.lines or self.out.ended)
        assert self.out.lines, f"the trainer did not start:\n{self.err.text}"
        return self

    def release(self, orders=""):
        self.process.stdin.write(f"{orders}\n".encode())
        self.process.stdin.flush()

    def step(self, orders=""):
        """Lets a gated trainer run one batch, and returns what the loop yielded."""
        before = len(self.out.lines)
        self.release(orders)
        self.out.until(lambda: len(self.out.lines) > before)
        return ast.literal_eval(self.out.lines[before])

    def finish(self):
        self.process.stdin.close()
        assert self.wait() == 0, self.err.text


class Profbpf(Process):
    def __init__(self, command, directory, source=None, **options):
        self.directory, self.source = directory, source
        super().__init__(command, cwd=directory, **options)

    def attached(self):
        """A gated trainer has no safe point, so it is told to keep busy for the agent's loading."""
        loading = self.err.find(r"attached to|pid (\d+): loading the agent")[1]
        if loading:
            os.kill(int(loading), signal.SIGUSR1)
        self.err.find("attached to")
        return self

    def probes_are(self, group, state):
        """Waits until the latest news of these probes, under --verbose, is `state`."""

        def latest():
            return re.findall(rf"{group} probes:? (plac\w+|remov\w+)", self.err.text)[-1:]

        self.err.until(lambda: latest() == [state])

    def drive(self, trainer, steps, armed_for=()):
        """Runs a gated trainer, holding it before the steps in `armed_for` until probes are in."""
        results = []
        for number in steps:
            if number in armed_for:
                if number:
                    self.err.find(f"step {number - 1} began")
                self.probes_are("window", "placed")
            results.append(trainer.step())
        return results

    def pump(self, trainer, until=None):
        """Runs a gated trainer until that is logged or profbpf ends. Returns its last result."""
        deadline, seen = time.monotonic() + DEADLINE, 0
        while True:
            result, ended = trainer.step(), self.err.ended
            lines = self.err.lines[seen:]
            seen += len(lines)
            if ended or (until and re.search(until, "".join(lines))):
                assert not until or re.search(until, self.err.text), self.err.text
                return result
            assert time.monotonic() < deadline, self.err.text
            if loading := re.search(r"pid (\d+): loading the agent", "".join(lines)):
                os.kill(int(loading[1]), signal.SIGUSR1)
            self.err.reader.join(PUMP_PAUSE)

    def traces(self):
        assert self.wait() == 0, self.err.text
        paths = re.findall(r"^Trace: (.*)$", self.out.text, re.M)
        traces = [Trace(self.directory / path) for path in paths]
        for trace in traces:
            assert self.source in (None, trace.info["operator_source"]), self.err.text
        return traces

    def file(self, title):
        return self.directory / re.search(rf"^{title}: (.*)$", self.out.text, re.M)[1]

    def table(self):
        """The operator table's rows, each a dict by heading."""
        lines = self.out.text.splitlines()
        top, below, bottom = (n for n, line in enumerate(lines) if line.startswith("----"))
        columns = [slice(*rule.span()) for rule in re.finditer("-+", lines[top])]
        headings = [lines[top + 1][column].strip() for column in columns]
        return [
            {heading: line[column].strip() for heading, column in zip(headings, columns)}
            for line in lines[below + 1 : bottom]
        ]

    def trace(self):
        (only,) = self.traces()
        return only


def with_scratch_of(size):
    mount = f'mount -t tmpfs -o size={size} none /mnt && exec "$@"'
    return {"prefix": ["unshare", "--mount", "sh", "-c", mount, "-"], "env": {"TMPDIR": "/mnt"}}


def children(pid):
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def wait_until(condition):
    """For the few events that nothing announces."""
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        os.sched_yield()


def patched_bytes(pid, libraries=(*HOST_LIBRARIES, "cuda", "cudart", "nccl")):
    """How many bytes of the code of the libraries that are probed differ from the files."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb") as memory, open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if " r-xp " in line and any(f"/lib{name}.so" in line for name in libraries):
                count += _patched_in(pid, line, memory.fileno(), pagemap.fileno())
    return count


def _patched_in(pid, line, memory, pagemap):
    page = os.sysconf("SC_PAGE_SIZE")
    start, end, offset = (int(n, 16) for n in re.match(r"(\w+)-(\w+) \S+ (\w+)", line).groups())
    entries = os.pread(pagemap, (end - start) // page * 8, start // page * 8)
    count = 0
    with open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as file:
        for index, flags in enumerate(entries[7::8]):
            if flags & 0xA0 == 0x80:  # present, and a private copy
                live = os.pread(memory, page, start + index * page)
                stored = os.pread(file.fileno(), page, offset + index * page)
                count += sum(a != b for a, b in zip(live, stored))
    return count
