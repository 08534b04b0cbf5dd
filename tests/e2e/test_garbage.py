"""Garbage collections against CPython's own count, and what seeing them must not cost."""

import ctypes
import os
import platform
import re
import struct
import subprocess

import pytest

MISSED = "some garbage collection"
PERF_EVENT_OPEN = 298
DEBUG_REGISTERS = 4

needs_watchpoints = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="profbpf uses watchpoints on x86-64 alone"
)


def collections(trace):
    return [state for state in trace.states if state.name == "garbage collection"]


def holds(outer, inner):
    return outer.begin <= inner.begin and inner.end <= outer.end


def says_missed(trace):
    return any(limit.startswith(MISSED) for limit in trace.info["not_measured"])


def attach(profbpf, gated, *options):
    schedule = ["--wait=0", "--warmup=1", "--active=3"]
    return profbpf("-v", "--pid", gated.pid, *schedule, *options).attached()


@pytest.mark.pythons
@pytest.mark.parametrize("options", [[], ["--uprobes=tracefs"]])
def test_each_collection_is_there_once(trainer, profbpf, options):
    gated = trainer("littering", "--gated")
    session = attach(profbpf, gated, *options)
    counts = session.drive(gated, range(5), armed_for={1})
    trace = session.trace()

    found = collections(trace)
    labels = trace.named("litter")
    assert [sum(holds(label, one) for one in found) for label in labels] == counts[1:4]
    assert len(found) == sum(counts[1:4]) > 20
    assert not says_missed(trace)


@pytest.mark.pythons
def test_a_collection_that_is_asked_for_during_one_is_none(trainer, record):
    trace = record(trainer("meddling", "--gated")).trace()

    found, finalizers = collections(trace), trace.named("finalizer")
    assert len(found) == len(finalizers) == 3
    assert all(map(holds, found, finalizers))
    assert {one.args["Thread"] for one in found} == {trace.steps[0].tid}


@pytest.mark.pythons
def test_time_in_callbacks_is_counted_or_declared(trainer, record, ask_torch):
    trace = record(trainer("slow_callback", "--gated")).trace()

    are_inside = ask_torch("interpreter")["minor"] >= 13
    pairs = zip(collections(trace), trace.named("callback start"), strict=True)
    assert [holds(*pair) for pair in pairs] == [are_inside] * 3
    assert says_missed(trace) != are_inside


def test_a_workers_collections_are_not_missed_ones_of_the_trainer(trainer, profbpf):
    running = trainer("collecting_worker", "--pause=0")
    trace = profbpf("--pid", running.pid, "--duration=500ms").trace()

    assert "DataLoader worker" in str(trace.events("thread_name"))
    assert not collections(trace)
    assert not says_missed(trace)


@pytest.mark.pythons
@pytest.mark.parametrize("ends", [True, False])
def test_a_collection_from_before_attaching_is_shown_or_declared(trainer, profbpf, ends):
    gated = trainer("asleep_in_a_collection", "--gated")
    gated.release()
    gated.out.find("asleep")
    session = profbpf("-v", "--pid", gated.pid, "--duration=60s")
    session.err.find("recording")
    if ends:
        gated.step()
    session.process.terminate()
    trace = session.trace()

    assert len(collections(trace)) == ends
    assert says_missed(trace) != ends


@pytest.mark.pythons
def test_the_sites_lie_in_the_function_that_the_symbols_name(build, ask_torch):
    file = ask_torch("interpreter")["file"]
    symbols = subprocess.run(["nm", "-S", file], capture_output=True, text=True).stdout
    named = r"^(\w+) (\w+) t (?:collect|gc_collect_main|_PyGC_Collect)(?:\.\S+)?$"
    parts = [(int(start, 16), int(size, 16)) for start, size in re.findall(named, symbols, re.M)]
    if not parts:
        pytest.skip("this Python is stripped")

    tool = build / "sanitized/tests/tools/print_sites"
    lines = subprocess.check_output([tool, file, "python"], text=True).splitlines()
    assert {line.split()[1] for line in lines} == {"enter", "exit"}
    for line in lines:
        assert any(0 <= int(line.split()[0], 16) - start < size for start, size in parts), line


def free_watchpoints(pid):
    """By taking all that the kernel will give, unarmed."""
    breakpoint_type, size, disabled, on_write = 5, 72, 1, 2
    wanted = struct.pack("II32xQ4xIQQ", breakpoint_type, size, disabled, on_write, 4096, 1)
    numbers = map(ctypes.c_long, (pid, -1, -1, 0))
    arguments = ctypes.c_long(PERF_EVENT_OPEN), wanted, *numbers
    events = [ctypes.CDLL(None).syscall(*arguments) for _ in range(DEBUG_REGISTERS)]
    return len([os.close(event) for event in events if event >= 0])


@needs_watchpoints
def test_a_window_sets_no_watchpoint(trainer, profbpf):
    """With one armed, some CPUs copy and clear memory at a fortieth of their pace."""
    gated = trainer("plain", "--gated")
    session = attach(profbpf, gated, "--all")
    session.drive(gated, range(2), armed_for={1})

    assert free_watchpoints(gated.pid) == DEBUG_REGISTERS


@needs_watchpoints
def test_a_watched_function_costs_one_and_says_what_that_does(trainer, profbpf):
    running = trainer("no_markers")
    session = profbpf("-v", "--pid", running.pid, "--step=function:Job.forward", "--active=9999")
    session.err.find(r"step \d+: (active|record)")
    assert free_watchpoints(running.pid) == DEBUG_REGISTERS - 1

    session.process.terminate()
    warned = [text for text in session.trace().info["warnings"] if "watchpoint" in text]
    said = re.findall(r"--step function: needs a watchpoint, .* \d+ times.*", session.err.text)
    assert warned == said[:1]
