"""Fixtures for cgroups and the node service. conftest.py takes them in."""

import itertools
import os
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


@pytest.fixture
def memory_cgroup():
    """Moves a process into one that has so many bytes left. What it has already is not counted."""
    root, limit = Path("/sys/fs/cgroup"), "memory.max"
    if not (root / "cgroup.controllers").exists():
        root, limit = root / "memory", "memory.limit_in_bytes"
    group = root / f"profbpf-test-memory-{os.getpid()}"

    def confine(pid, room):
        try:
            (group / "inner").mkdir(parents=True)
            (group / limit).write_text(str(room))
        except OSError as error:
            pytest.skip(f"no cgroup with a memory limit can be made: {error}")
        (group / "inner/cgroup.procs").write_text(str(pid))

    yield confine
    if group.exists():
        for pid in (group / "inner/cgroup.procs").read_text().split():
            (root / "cgroup.procs").write_text(pid)
        remove_cgroup(group)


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
