"""What profbpf does around saving, so that the file comes soon and the trainer keeps its CPU."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from processes import children, patched_bytes, wait_until

MEGABYTE = 1 << 20


def is_idle(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.sched_getscheduler(pid) == os.SCHED_IDLE


@pytest.fixture
def prepared(trainer, profbpf, tmp_path):
    """A large window that is still open, and the child that has prepared its file."""
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path], text=True)
    if kind.strip() not in ("ext2/ext3", "xfs"):
        pytest.skip("the temporary directory is on neither ext4 nor XFS")
    gated = trainer("flood", "--gated", "--before", 0)
    options = ["--wait", 0, "--warmup", 0, "--to=chrome,perfetto", "-o", "out"]
    session = profbpf("--pid", gated.pid, *options).attached()
    gated.step()

    wait_until(lambda: any(map(is_idle, children(session.pid))))
    (child,) = filter(is_idle, children(session.pid))
    descriptors = Path(f"/proc/{child}/fd").iterdir()
    (file,) = (path for path in descriptors if path.readlink().parent == tmp_path / "out")
    wait_until(lambda: int(Path(f"/proc/{child}/io").read_text().split()[1]) > 10 * MEGABYTE)
    assert file.stat().st_blocks == 0
    assert not os.listdir(tmp_path / "out")
    return session, child


def test_a_prepared_file_ends_where_its_trace_does(prepared):
    session, _ = prepared
    session.process.send_signal(signal.SIGINT)
    trace = session.trace()

    assert len(trace.named("aten::neg_")) > 50_000
    assert session.file("Perfetto trace").stat().st_size > MEGABYTE


def test_a_kill_leaves_neither_the_file_nor_the_child(prepared, tmp_path):
    session, child = prepared
    session.process.kill()
    session.wait()

    wait_until(lambda: not os.path.exists(f"/proc/{child}/cwd"))
    assert not os.listdir(tmp_path / "out")


def test_idle_probes_come_out_after_the_trace(trainer, profbpf):
    """That is held back here, for unrecorded steps which do not come."""
    gated = trainer("plain", "--gated")
    session = profbpf("-v", "--pid", gated.pid, "--wait", 0, "--warmup", 0, "--active", 1)
    session.attached().drive(gated, range(2), armed_for={0})

    assert len(session.trace().steps) == 1
    assert "the idle ones lingered" in session.err.text
    assert patched_bytes(gated.pid) == 0
