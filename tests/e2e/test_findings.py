"""Faults are planted in real trainers, which measure them too. Each must be the first finding."""

import fcntl
import re
import statistics

import pytest
from jobs import Job, torchrun
from processes import TRAINERS

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _one_at_a_time():
    """These trainers take a core before all else, so two would be each other's fault."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def diagnose(_one_at_a_time, trainer, profbpf, report):
    def run(loop, *settings, options=(), pause=0.02):
        running = trainer(loop, f"--pause={pause}", *(f"--set={each}" for each in settings))
        session = profbpf(
            "--pid", running.pid, "--active=12", "--row-limit=0", *options, released=True
        )
        trace = session.trace()
        running.end()
        return session, trace, report(trace.path)

    return run


def measured(trace):
    labels = [span.name.split() for span in trace.spans if span.name.startswith("measured ")]
    return statistics.mean(int(amount) for _, amount in labels)


def planted_line(kind, file="faults.py"):
    lines = (TRAINERS / file).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if re.search(rf"the fault: .*\b{kind}", line)]
    return f"{file}:{number} "


def check(diagnosis, kind, line=None, excused_us=0):
    session, trace, found = diagnosis
    first = found["findings"][0]

    assert first["kind"] == kind, session.out.text
    cost_us = first["cost_us_per_step"] + excused_us
    assert cost_us == pytest.approx(measured(trace) / 1000, rel=0.25), session.out.text
    assert (line or planted_line(kind)) in first["line"]
    assert re.search(f"^Biggest loss: {first['text'].split(',')[0]}", session.out.text, re.M)
    assert first["line"] in session.out.text
    return first["text"]


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_a_healthy_trainer_gets_none(diagnose, options):
    session, trace, found = diagnose("healthy", options=options)

    assert found["findings"] == [], session.out.text
    assert "No loss found" in session.out.text
    assert re.search(r"nor to a known loss, mostly at run.py:\d+ run_free", session.out.text)
    for step, span in zip(found["steps"], trace.steps):
        assert step["duration_us"] == pytest.approx((span.end - span.begin) / 1000)
        assert sum(step["breakdown_us"].values()) == pytest.approx(step["duration_us"])
        assert step["breakdown_us"]["forward"] > 9000  # it computes for 10 ms, and sleeps for 20
        assert step["breakdown_us"]["other"] > 20000
        assert all(step["breakdown_us"][part] > 0 for part in ("data", "backward", "optimizer"))
    own = [state for state in trace.states if state.args["Thread"] == trace.steps[0].tid]
    own = [state for state in own if state.name != "garbage collection"]
    assert (
        sum(state.end - state.begin for state in own) == trace.steps[-1].end - trace.steps[0].begin
    )
    assert len([state for state in own if state.name == "blocked on a sleep"]) == 12


@pytest.mark.parametrize(("workers", "said"), [(0, "num_workers"), (1, "1 worker at")])
def test_data_wait(diagnose, workers, said):
    diagnosis = diagnose("slow_data", f"workers={workers}")
    text = check(diagnosis, "data_wait", excused_us=diagnosis[2]["behind_profbpf_us"])
    assert said in text
    assert "workers end" not in text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "workers end and the next's start: try persistent_workers"),
        (["--without-workers"], "not measured: try more of them, or persistent_workers"),
    ],
)
def test_workers_that_restart_with_every_epoch(diagnose, options, said):
    session, _, found = diagnose("restarting_workers", options=options)

    assert found["findings"][0]["kind"] == "data_wait", session.out.text
    detail = found["findings"][0]["text"].split("): ", 1)[1]
    assert said in detail
    assert detail in session.out.text, "the file must say what the capture said"


def test_a_checkpoint_between_epochs_is_no_forward(diagnose):
    _, trace, found = diagnose("checkpointing")
    saving_us = measured(trace) / 1000
    slow = [step["breakdown_us"] for step in found["steps"] if step["duration_us"] > saving_us]

    assert len(slow) >= 3
    assert all(0 < parts["forward"] < saving_us / 4 for parts in slow)


@pytest.mark.pythons
def test_gc(diagnose):
    check(diagnose("collecting"), "gc")


@pytest.mark.pythons
def test_gil(diagnose):
    diagnosis = diagnose("gil_hog", pause=0)
    holder = int(re.search(r"thread (\d+) holds it", check(diagnosis, "gil"))[1])
    assert holder != diagnosis[1].steps[0].tid


def test_cpu_throttled(cgroup, diagnose):
    check(diagnose("throttled", f"cgroup={cgroup}", pause=0), "cpu_throttled", "faults.py")


def test_cpu_contention(diagnose):
    diagnosis = diagnose("crowded", pause=0)
    check(diagnosis, "cpu_contention", "faults.py", diagnosis[2]["behind_profbpf_us"])


def test_io_wait(diagnose):
    check(diagnose("slow_server"), "io_wait")


def test_recompile(diagnose):
    check(diagnose("recompiling", pause=0.1), "recompile")


@pytest.mark.parametrize("options", [[], ["--profile-memory", "--with-stack"]])
def test_memory_growth(diagnose, options):
    session, trace, found = diagnose("leaking", options=options, pause=0.05)
    (only,) = found["findings"]

    assert only["kind"] == "memory_growth"
    assert only["bytes_per_step"] == pytest.approx(measured(trace), rel=0.01 if options else 0.25)
    assert (planted_line("memory_growth") if options else "--profile-memory") in only["text"]
    assert "Biggest loss: memory that grows" in session.out.text


def test_straggler(profbpf, report, python, started, tmp_path):
    job = started(Job(torchrun(python, "--set=lag=0.08")))
    session = profbpf("--pid", job.pid, "--active=8", "-o", "run", released=True)
    (slow,) = [trace for trace in session.traces() if trace.json["distributedInfo"]["rank"]]
    found = report(tmp_path / "run")

    first = found["findings"][0]
    assert first["kind"] == "straggler"
    assert first["cost_us_per_step"] == pytest.approx(measured(slow) / 1000, rel=0.25)
    assert "rank 1 arrives last" in first["text"]
    assert planted_line("straggler", "ranks.py") in first["line"]
    assert "rank 1 arrives last" in session.out.text.partition("Across the ranks")[2]
    assert [rank["rank"] for rank in found["ranks"]] == [0, 1]
    assert found["ranks"][0]["findings"] == found["findings"]
    assert "arrives last" not in str(found["ranks"][1]["findings"])


def test_an_outlier_is_explained(diagnose):
    session, trace, found = diagnose("collecting", "every=12", pause=0.01)
    (step,) = [s for s in trace.steps if any(x.name.startswith("measured") for x in s.walk())]

    first = found["outliers"][0]
    assert (f"ProfilerStep#{first['number']}", first["cause"]) == (step.name, "garbage collection")
    assert first["excess_us"] == pytest.approx(measured(trace) / 1000, rel=0.25)
    assert re.search(
        f"Slowest step: .*garbage collection' at {planted_line('gc')}", session.out.text
    )
