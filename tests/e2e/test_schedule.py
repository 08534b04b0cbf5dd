"""The schedule, against torch.profiler.schedule and on a real trainer."""

import itertools
import re
import subprocess

import pytest
from processes import HOST_LIBRARIES, patched_bytes


def as_options(case):
    words = [f"--{name}={value}" for name, value in case.items() if name != "skip_first_wait"]
    return words + ["--skip_first_wait"] * case.get("skip_first_wait", 0)


def test_every_small_schedule_equals_torchs(build, ask_torch):
    values = {
        "wait": [0, 1, 2, 5],
        "warmup": [0, 1, 3],
        "active": [1, 2, 4],
        "repeat": [0, 1, 2, 3],
        "skip_first": [0, 1, 3, 7],
        "skip_first_wait": [0, 1],
    }
    cases = [dict(zip(values, choice)) for choice in itertools.product(*values.values())]
    expected = ask_torch("schedules", cases)
    lines = "".join(" ".join(["--pid=1", *as_options(case)]) + "\n" for case in cases)
    tool = build / "sanitized/tests/tools/print_schedule"
    ours = subprocess.check_output(tool, input=lines, text=True).splitlines()

    compared = [row for row in zip(cases, ours, expected, strict=True) if row[2] is not None]
    assert len(compared) >= len(cases) // 2  # torch before 2.6 has no skip_first_wait
    assert [row for row in compared if row[1] != row[2]] == []


@pytest.mark.parametrize(
    ("case", "windows"),
    [
        ({}, [[2, 3, 4]]),
        ({"wait": 2, "warmup": 1, "active": 2, "repeat": 2, "skip_first": 3}, [[6, 7], [11, 12]]),
        ({"wait": 2, "active": 2, "repeat": 2, "skip_first_wait": 1}, [[1, 2], [6, 7]]),
        ({"wait": 0, "warmup": 0, "active": 2, "repeat": 3}, [[0, 1], [2, 3], [4, 5]]),
    ],
)
def test_a_trainer_is_recorded_on_exactly_those_steps(trainer, profbpf, case, windows):
    gated = trainer("labelled", "--gated")
    session = profbpf("-v", "--pid", gated.pid, *as_options(case)).attached()
    session.drive(gated, range(windows[-1][-1] + 2), armed_for={steps[0] for steps in windows})
    traces = session.traces()

    assert [trace.step_numbers for trace in traces] == windows
    assert sorted(session.directory.iterdir()) == [trace.path for trace in traces]
    for trace in traces:
        assert trace.info["warnings"] == []
        for number, step in zip(trace.step_numbers, trace.steps):
            assert len(step.named(f"iteration {number + 2}")) == 1  # two ran before attaching
            assert len(step.named("aten::sgn")) == 1
            assert re.search(rf"step {number} +[0-9.]+[mu]?s\n", session.out.text)


@pytest.mark.matrix
def test_operator_probes_are_in_place_only_around_the_window(trainer, profbpf):
    gated = trainer("plain", "--gated")
    schedule = ["--wait", 1_000_000, "--skip-first-wait", "--repeat", 2]
    session = profbpf("-v", "--pid", gated.pid, *schedule).attached()

    assert 0 < patched_bytes(gated.pid, HOST_LIBRARIES) < 100
    session.drive(gated, range(2), armed_for={1})
    assert patched_bytes(gated.pid) > 5000
    session.drive(gated, range(2, 5))
    session.probes_are("operator", "removed")
    assert 0 < patched_bytes(gated.pid, HOST_LIBRARIES) < 100
    session.process.terminate()
    assert session.trace().step_numbers == [1, 2, 3]
    assert patched_bytes(gated.pid) == 0
    stages = re.findall(r"step (\d+): (\w+)", session.err.text)
    assert {("0", "warmup"), ("1", "active"), ("4", "wait")} <= set(stages)


def test_a_window_whose_probes_are_late_moves_and_says_so(trainer, profbpf):
    gated = trainer("labelled", "--gated")
    session = profbpf("-v", "--pid", gated.pid).attached()
    session.suspend()
    session.drive(gated, range(5))
    session.resume()
    session.drive(gated, range(5, 9), armed_for={5})
    trace = session.trace()

    assert trace.step_numbers == [5, 6, 7]
    assert all(len(step.named("aten::sgn")) == 1 for step in trace.steps)
    assert "moved from step 2 to step 5" in trace.info["warnings"][0]
    assert "moved from step 2 to step 5" in session.err.text


def test_overhead_is_measured_against_the_steps_without_probes(trainer, profbpf):
    session = profbpf("--pid", trainer("mlp").pid, "--wait", 60, released=True)
    trace = session.trace()

    shown = re.search(
        r"recording: (\S+)%, against a median of (\S+)ms over (\d+)", session.out.text
    )
    recorded_ms = sorted(step.end - step.begin for step in trace.steps)[1] / 1e6
    assert trace.info["overhead_percent"] == float(shown[1])
    assert trace.info["unrecorded_steps"] == int(shown[3]) > 0
    assert float(shown[1]) == pytest.approx(100 * (recorded_ms / float(shown[2]) - 1), abs=0.2)
