"""Fixtures for cgroups and the node service. conftest.py takes them in."""

import contextlib
import itertools
import os
import re
import shutil
from pathlib import Path

import pytest
from processes import wait_until
from services import TOKEN, Machine, Service

__all__ = ["cgroup", "cgroups", "machine", "memory_cgroup", "serve", "with_nvml"]


def remove_cgroup(group):
    for inner in group.iterdir():
        if inner.is_dir():
            remove_cgroup(inner)
    wait_until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


@pytest.fixture
def cgroup():
    """With a fifth of a CPU."""
    root = Path("/sys/fs/cgroup")
    limits = {"cpu.cfs_period_us": "25000", "cpu.cfs_quota_us": "5000", "cpu.shares": "100000"}
    if (root / "cgroup.controllers").exists():
        limits = {"cpu.max": "5000 25000", "cpu.weight": "10000"}
    else:
        root /= "cpu"
    group = root / f"profbpf-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made: {error}")
    try:
        if not all((group / name).exists() for name in limits):
            pytest.skip("cgroups have no CPU controller here")
        for name, value in limits.items():
            (group / name).write_text(value)
        yield group
    finally:
        remove_cgroup(group)


@pytest.fixture
def cgroups(cgroup):
    """Makes one at that path below `cgroup`, which then has no limit."""
    for name, value in ("cpu.max", "max"), ("cpu.cfs_quota_us", "-1"):
        if (cgroup / name).exists():
            (cgroup / name).write_text(value)

    def make(path):
        (cgroup / path).mkdir(parents=True)
        return cgroup / path

    return make


class MemoryCgroup:
    def __init__(self):
        self.root = Path("/sys/fs/cgroup")
        self.limit, self.usage, self.events = "memory.max", "memory.current", "memory.events"
        if not (self.root / "cgroup.controllers").exists():
            self.root /= "memory"
            self.limit, self.usage = "memory.limit_in_bytes", "memory.usage_in_bytes"
            self.events = "memory.oom_control"
        self.path = self.root / f"profbpf-test-memory-{os.getpid()}"

    def __call__(self, pid, room, inner="inner"):
        """Moves a process below a limit of so many bytes. What it has already is not counted."""
        try:
            (self.path / inner).mkdir(parents=True, exist_ok=True)
            (self.path / self.limit).write_text(str(room))
        except OSError as error:
            pytest.skip(f"no cgroup with a memory limit can be made: {error}")
        (self.path / inner / "cgroup.procs").write_text(str(pid))

    def leave_room(self, room):
        (self.path / self.limit).write_text(str(int((self.path / self.usage).read_text()) + room))

    def kills(self):
        texts = [path.read_text() for path in self.path.rglob(self.events)]
        return sum(int(re.search(r"oom_kill (\d+)", text)[1]) for text in texts)

    def remove(self):
        for members in self.path.glob("*/cgroup.procs"):
            while pids := members.read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    (self.root / "cgroup.procs").write_text(pids[0])
        remove_cgroup(self.path)


@pytest.fixture
def memory_cgroup():
    group = MemoryCgroup()
    yield group
    if group.path.exists():
        group.remove()


@pytest.fixture
def machine(started):
    return lambda *name: started(Machine(*name))


@pytest.fixture
def serve(profbpf, tmp_path):
    """It sees only what --pid names, or only a machine of the test's own."""
    numbers = itertools.count()

    def start(*options, on=None, store=None, token=False, prefix=(), **settings):
        assert on or "--pid" in options
        store = store or tmp_path / f"store{next(numbers)}"
        if token:
            (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
            options = (*options, "--token-file", tmp_path / "token")
        ports, inside = ["--listen=0", "--capture-listen=0"], on.prefix if on else []
        session = profbpf(
            "serve", "-v", *ports, "-o", store, *options, prefix=[*inside, *prefix], **settings
        )
        return Service(session, store, inside)

    return start


@pytest.fixture
def with_nvml(build, their_directory):
    """The environment for the stand-in, given rows of GPU, pid, bytes and percent."""
    shutil.copy(build / "sanitized/tests/standin/nvml/libnvidia-ml.so.1", their_directory)
    return lambda *rows: {
        "LD_LIBRARY_PATH": str(their_directory),
        "STANDIN_NVML": " ".join(str(value) for row in rows for value in row),
    }
