"""Trainers in tight corners, and in containers: the right trace or a clear error."""

import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import shared_memory
from processes import BARE_ENVIRONMENT, Trainer, patched_bytes, spawn, trainer_command, wait_until
from traces import whole

pytestmark = pytest.mark.long


def check_losses(trainer, gated, loop="plain"):
    """That all its steps so far were those of an untouched twin."""
    twin = trainer(loop, "--gated")
    assert [repr(twin.step()) for _ in gated.out.lines[1:]] == gated.out.text.splitlines()[1:]
    assert patched_bytes(gated.pid) == 0
    wait_until(lambda: shared_memory.is_idle(gated.pid))


def test_two_hundred_threads(trainer, record, source):
    gated = trainer("many_threads", "--gated")
    trace = record(gated, "--all").trace()

    calls = Counter(span.tid for span in trace.named("aten::cos"))
    assert list(calls.values()) == [3] * 200
    assert trace.info["lost_events"] == 0
    check_losses(trainer, gated)


def test_threads_that_race_round_the_ring(trainer, record):
    trace = record(trainer("racing", "--gated"), "--record-shapes").trace()

    assert trace.info["lost_events"] == 0
    spans = trace.named("aten::neg_")
    calls = Counter((len(span.args["Input Dims"][0]), span.tid) for span in spans)
    assert sorted(rank for rank, _ in calls) == sorted(3 * [2, 3, 4, 5])
    assert set(calls.values()) == {15_000}


@pytest.mark.parametrize("ending", ["goes on", "is left"])
def test_a_trainer_that_is_stopped_in_the_window(trainer, profbpf, source, ending):
    gated = trainer("plain", "--gated")
    session = profbpf("-v", "--pid", gated.pid).attached()
    session.drive(gated, range(4), armed_for={2})
    gated.suspend()
    if ending == "is left":
        session.process.terminate()
        assert session.trace().info["partial"]
        assert "T (stopped)" in Path(f"/proc/{gated.pid}/status").read_text()
        assert patched_bytes(gated.pid) == 0
    gated.resume()
    session.drive(gated, range(4, 7))

    assert ending == "is left" or whole(session.trace())
    check_losses(trainer, gated)


def test_a_trainer_that_is_stopped_already_stays_so(trainer, profbpf, source):
    gated = trainer("plain", "--gated")
    gated.suspend()
    options = ["--duration=50ms", "--step-timeout=1s"]
    session = profbpf("--pid", gated.pid, *options, expected="probe")

    assert not session.trace().named("aten::sgn")
    assert "T (stopped)" in Path(f"/proc/{gated.pid}/status").read_text()
    gated.resume()
    gated.step()
    check_losses(trainer, gated)


def test_a_seccomp_list_that_kills_for_any_other_call(trainer, profbpf, source):
    running = trainer("allow_listed", "--pause", 0)
    session = profbpf("--pid", running.pid, "--all", expected="probe")

    assert whole(session.trace())
    assert ("seccomp" in session.err.text) == (source == "agent")
    assert whole(profbpf("--pid", running.pid, "--inject=never", expected="probe").trace())


@pytest.mark.parametrize("megabytes", [3, 64])
def test_a_tight_memory_limit(trainer, profbpf, memory_cgroup, source, megabytes):
    gated = trainer("plain", "--gated")
    memory_cgroup(gated.pid, megabytes << 20)
    session = profbpf("-v", "--pid", gated.pid, "--all", expected=None)
    session.pump(gated)

    if megabytes == 64:
        assert whole(session.trace())
    else:
        assert session.wait() == 1
        assert "memory limit" in session.err.text
    check_losses(trainer, gated)


def test_cupti_stays_out_near_a_memory_limit(gpu_trainer, capture, memory_cgroup):
    gated = gpu_trainer()
    memory_cgroup(gated.pid, 100 << 20)
    trace = capture(gated).trace()

    assert "memory limit" in str(trace.info["not_measured"])
    assert trace.calls
    assert gated.step()["subscriptions"] == 0


def test_a_trainer_that_is_still_importing_torch(trainer, python, profbpf, started, source):
    """It is held at each stage of loading, while profbpf tries."""
    command = trainer_command(python, "plain", "--gated")
    gated = started(Trainer(spawn(command, env=BARE_ENVIRONMENT)))
    maps = Path(f"/proc/{gated.pid}/maps")
    for stage in "libc.so", "libtorch_cpu.so", "r-xp.*libtorch_cpu.so", "libtorch_python.so":
        wait_until(lambda: re.search(stage, maps.read_text()))  # noqa: B023
        gated.suspend()
        session = profbpf("--pid", gated.pid, "--step-timeout=500ms", expected=None)
        if not session.err.find("(try again)|attached to|agent")[1]:
            session.process.terminate()
        gated.resume()
        assert session.wait() == 1
        assert re.search("no trace|not a torch process|not finished loading", session.err.text)
    gated.wait_until_ready()
    session = profbpf("-v", "--pid", gated.pid)
    session.pump(gated)

    assert whole(session.trace())
    check_losses(trainer, gated)


@pytest.mark.pythons
@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_container_whose_python_and_libtorch_have_changed(
    trainer, profbpf, python, ask_torch, tmp_path, source, change
):
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("this kernel has no overlayfs")
    files = [Path(python).resolve(), Path(ask_torch("library")).resolve()]
    script = f"mount -t tmpfs none {tmp_path}; "  # an upper layer cannot lie on an overlay
    for number, file in enumerate(files):
        upper, work = tmp_path / f"upper{number}", tmp_path / f"work{number}"
        layers = f"lowerdir={file.parent},upperdir={upper},workdir={work}"
        script += f"mkdir {upper} {work}; mount -t overlay -o {layers} none {file.parent}; "
    spaces = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    prefix = ["unshare", *spaces, "sh", "-ec", script + 'exec "$@"', "-"]
    outer = trainer("plain", "--pause", 0, prefix=prefix)
    pid = int(subprocess.check_output(["pgrep", "--parent", str(outer.pid)]))
    for file in files:
        inside = Path(f"/proc/{pid}/root{file}")
        inside.unlink()
        if change == "replaced":
            inside.write_bytes(Path("/bin/true").read_bytes())
    trace = profbpf("--pid", pid, "--all").trace()

    assert whole(trace)
    assert trace.steps[0].tid == pid
    assert any("loops.py" in span.name for span in trace.spans)
    assert patched_bytes(pid) == 0
    os.kill(pid, signal.SIGKILL)


def test_a_proc_of_another_pid_namespace_is_refused(profbpf):
    for command in "record", "dump", "ps":
        session = profbpf(command, "--pid", 1, prefix=["unshare", "--pid", "--fork"], released=True)
        assert session.wait() == 1
        assert "another pid namespace" in session.err.text
