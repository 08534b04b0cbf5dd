"""Which processes can be attached to, and how."""

import re
import shutil
from pathlib import Path

import pytest
from processes import TRAINERS, Process
from traces import Trace, whole


def test_several_processes_get_a_trace_each(trainer, profbpf):
    ranks = [trainer("plain", env={"RANK": str(rank), "WORLD_SIZE": "2"}) for rank in range(2)]
    bystander = trainer("no_markers")
    traces = profbpf("--pid", f"{ranks[0].pid},{ranks[1].pid}").traces()

    found = {trace.steps[0].tid: trace.json["distributedInfo"] for trace in traces}
    assert found == {job.pid: {"rank": n, "world_size": 2} for n, job in enumerate(ranks)}
    assert all(whole(trace) for trace in traces)
    assert bystander.pid not in {span.tid for trace in traces for span in trace.spans}


@pytest.mark.parametrize("method", ["auto", "tracefs"])
@pytest.mark.long
def test_a_library_that_was_replaced_since_it_was_loaded(
    trainer, record, ask_torch, tmp_path, method
):
    original = Path(ask_torch("library"))
    script = f'mount --bind "$0" "{original}" && exec "$@"'
    copy = shutil.copy(original, tmp_path / "libtorch_cpu.so")
    gated = trainer("plain", "--gated", prefix=["unshare", "--mount", "sh", "-c", script, copy])
    copy.unlink()

    assert whole(record(gated, "--uprobes", method).trace())


def with_copied_up(trainer, library, tmp_path):
    """Changing a file on overlayfs copies it up, and probes then go to the copy."""
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("this kernel has no overlayfs")
    layers = f"lowerdir={library.parent},upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    script = (  # the upper layer cannot lie on an overlay, as /tmp does in a container
        f'mount -t tmpfs none "{tmp_path}" && mkdir "{tmp_path}/upper" "{tmp_path}/work" && '
        f'mount -t overlay -o "{layers},metacopy=off" none "{library.parent}" && exec "$@"'
    )
    gated = trainer("plain", "--gated", prefix=["unshare", "--mount", "sh", "-c", script, "-"])
    Path(f"/proc/{gated.pid}/root{library}").chmod(library.stat().st_mode)
    return gated


def test_a_python_that_probes_miss_costs_only_its_collections(trainer, record, ask_torch, tmp_path):
    python = Path(ask_torch("interpreter")["file"]).resolve()
    trace = record(with_copied_up(trainer, python, tmp_path)).trace()

    assert whole(trace)
    assert "garbage collection: CPython's file could not be probed" in trace.info["not_measured"]


def test_probes_that_miss_the_mapped_file_are_an_error(trainer, profbpf, ask_torch, tmp_path):
    gated = with_copied_up(trainer, Path(ask_torch("library")), tmp_path)
    session = profbpf("--pid", gated.pid)

    assert session.wait() == 1
    assert len(session.err.lines) == 1
    assert "did not reach" in session.err.text


def launch(profbpf, python, *arguments, wrapper=(), **options):
    command = [*wrapper, python, TRAINERS / "run.py", "labelled", "--before", 0, *arguments]
    return profbpf("record", "--", *command, **options)


def test_operators_that_first_run_under_probes_are_noticed(profbpf, python, trainer, record):
    """Their probes come out last, and until then no step may pass for an unrecorded one."""
    command = [python, TRAINERS / "run.py", "labelled", "--before", 0, "--steps", 30]
    launched = profbpf("record", "-v", "-o", "launched", "--", *command, released=True)
    attached = record(trainer("labelled", "--gated"))

    assert launched.wait() == attached.wait() == 0
    assert "idle ones had run since" in launched.err.text
    assert "have run before" in attached.err.text
    assert "idle ones had run since" not in attached.err.text


@pytest.mark.matrix
def test_a_launched_trainer_counts_from_its_first_step_and_runs_to_its_end(profbpf, python):
    session = launch(profbpf, python, "--steps", 30, released=True)
    trace = session.trace()

    assert trace.step_numbers == [2, 3, 4]
    assert [len(step.named(f"iteration {n}")) for n, step in enumerate(trace.steps, 2)] == [1] * 3
    assert "ready" in session.out.text
    assert "warning" not in session.err.text


def test_a_trainer_below_a_launched_shell_is_found(profbpf, python):
    session = launch(profbpf, python, "--steps", 60, wrapper=["sh", "-c", '"$@"; exit 3', "-"])

    assert session.wait() == 3
    trace = Trace(session.file("Trace"))
    assert trace.steps[0].tid == int(re.search(r"ready (\d+)", session.out.text)[1])
    assert "sh exited with status 3" in session.err.text


def test_inside_a_pid_namespace_ids_are_that_namespaces(profbpf, python):
    namespace = ["unshare", "--pid", "--fork", "--mount-proc"]
    session = launch(profbpf, python, "--steps", 60, prefix=namespace, released=True)
    trace = session.trace()

    assert whole(trace)
    assert trace.steps[0].tid == int(re.search(r"ready (\d+)", session.out.text)[1]) < 10


def test_doctor_tries_the_machine_and_the_process(trainer, profbpf):
    session = profbpf("doctor", "--pid", trainer("plain").pid)

    assert session.wait() == 0
    assert "ok      the BPF programs load" in session.out.text
    assert "ok      probes reach it" in session.out.text
    assert int(re.search(r"(\d+) operators", session.out.text)[1]) > 1000


def test_a_launched_loop_without_a_loader_has_its_first_step_too(profbpf, python):
    command = [python, TRAINERS / "run.py", "no_loader", "--before", 0, "--steps", 3]
    trace = profbpf("record", "--wait", 0, "--warmup", 0, "--", *command, released=True).trace()

    assert whole(trace)
    assert not trace.info["partial"]


def test_a_launcher_is_pointed_out(profbpf, python, started):
    script = "import subprocess, sys, torch; subprocess.run(sys.argv[1:])"
    launcher = started(
        Process([python, "-B", "-c", script, python, "-B", TRAINERS / "run.py", "plain"])
    )
    rank = launcher.out.find(r"ready (\d+)")[1]
    profbpf("--pid", launcher.pid, "--step-timeout", "1s").err.find(f"its children.*--pid {rank}")


def test_quick_steps_keep_their_numbers_when_attaching_is_quick(trainer, profbpf):
    running = trainer("plain")
    for _ in range(3):
        session = profbpf("--pid", running.pid, released=True)
        assert session.trace().steps[0].name == "ProfilerStep#2", session.err.text


@pytest.mark.matrix
def test_a_second_attach_takes_its_sites_from_the_cache(trainer, capture, own_cache):
    gated = trainer("plain", "--gated")
    first, second = (capture(gated, prefix=own_cache) for _ in "12")

    assert ["from the cache" in one.err.text for one in (first, second)] == [False, True]
    trees = [[step.operator_tree() for step in one.trace().steps] for one in (first, second)]
    assert min(trees[0], key=len) == min(trees[1], key=len)  # an epoch's first step has more
    busy, every = map(int, re.search(r"(\d+) of those (\d+) have run", second.err.text).groups())
    assert 2 * len({span.name for span in second.trace().steps[0].operators()}) <= busy < every / 10
