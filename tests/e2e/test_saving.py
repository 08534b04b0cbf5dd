"""What profbpf does around saving, so that the file comes soon and the trainer keeps its CPU."""

import contextlib
import fcntl
import os
import re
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


@pytest.fixture
def held(trainer, profbpf, build, tmp_path):
    """Cuts a window short, and holds the child that would save it until the gate is closed."""
    with open(tmp_path / "gate", "w") as gate:

        def start(variable):
            gated = trainer("plain", "--gated")
            standin = build / "sanitized/tests/standin/libheld-children.so"
            env = {"LD_PRELOAD": str(standin), variable: gate.name}
            schedule = ["--wait", 0, "--warmup", 0]
            session = profbpf("-v", "--pid", gated.pid, *schedule, env=env, released=True)
            session.attached()
            fcntl.flock(gate, fcntl.LOCK_EX)
            session.drive(gated, range(2), armed_for={0})
            session.err.find("step 1 began")
            session.process.terminate()
            return gated, session, gate

        yield start


def test_idle_probes_wait_two_seconds_for_a_slow_trace(held):
    gated, session, gate = held("HOLD_AT_WORK")
    lingered_ms = int(session.err.find(r"the idle ones lingered for (\d+) ms")[1])

    assert lingered_ms >= 2000
    assert patched_bytes(gated.pid) < 100
    assert not session.out.text
    gate.close()
    assert session.trace().step_numbers == [0, 1]


def test_probes_are_not_called_removed_while_a_new_child_holds_them(held):
    gated, session, gate = held("HOLD_AT_FORK")

    def waits_for_a_lock():
        return re.search(rf"-> FLOCK .* {session.pid} ", Path("/proc/locks").read_text())

    wait_until(lambda: waits_for_a_lock() or "operator probes removed" in session.err.text)
    assert patched_bytes(gated.pid) > 5000
    assert "operator probes removed" not in session.err.text
    gate.close()
    assert session.trace().step_numbers == [0, 1]
    assert "operator probes removed" in session.err.text
    assert patched_bytes(gated.pid) == 0
