"""DataLoader workers on the trainer's timeline. Theirs is the only aten::erf."""

import re
from pathlib import Path

import pytest
from processes import children, patched_bytes

pytestmark = pytest.mark.long


def worker_threads(trace):
    names = [(event["tid"], event["args"]["name"]) for event in trace.events("thread_name")]
    return {tid for tid, name in names if "DataLoader worker" in name}


def workers_of(pid):
    """A fork server's are its grandchildren, and multiprocessing has helpers that are none."""
    offspring = children(pid).union(*map(children, children(pid)))
    return {
        one
        for one in offspring
        if not children(one) and "resource_tracker" not in Path(f"/proc/{one}/cmdline").read_text()
    }


@pytest.mark.matrix
@pytest.mark.pythons
@pytest.mark.parametrize("loop", ["decoding", "decoding_spawned", "decoding_served"])
def test_workers_have_their_operators_and_stacks(trainer, record, source, loop):
    gated = trainer(loop, "--gated", "--before=2")
    trace = record(gated, "--all", active=20).trace()

    decoded, workers = trace.named("aten::erf"), workers_of(gated.pid)
    assert {span.tid for span in decoded} == workers <= worker_threads(trace)
    assert len(decoded) >= 2 * (20 - 4)  # two batches each are fetched ahead
    for span in decoded:
        assert re.search(r"/loops.py\(\d+\): (Decoded\.)?decode;", span.args["Call stack"])
        assert "_worker_loop" in span.args["Call stack"]
        assert span.args["Input Dims"] == [[4]]
    norms = trace.named("aten::native_batch_norm")
    assert {str(span.args["Input Dims"][:3]) for span in norms} == {"[[2, 2], [], []]"}
    modules = [span for span in trace.spans if span.name.startswith("nn.Module: ")]
    assert {(span.name.split("_")[0], span.tid) for span in modules} == {
        ("nn.Module: Linear", gated.pid),
        *(("nn.Module: Decoder", worker) for worker in workers),
    }
    assert [len(step.named("aten::sgn")) for step in trace.steps] == [1] * 20
    assert "worker" not in str(trace.info["not_measured"])
    assert [patched_bytes(pid) for pid in workers] == [0, 0]


@pytest.mark.parametrize("loop", ["decoding_anew", "decoding_spawned_anew", "decoding_served_anew"])
def test_workers_that_begin_in_the_window(trainer, profbpf, loop):
    gated = trainer(loop, "--gated", "--before=8")
    first = workers_of(gated.pid)
    session = profbpf("-v", "--pid", gated.pid, "--wait=0", "--warmup=1", "--active=10").attached()
    session.drive(gated, range(4), armed_for={1})
    later = workers_of(gated.pid)
    for pid in later:
        session.err.find(f"pid {pid}: worker probes placed")
    session.drive(gated, range(8))
    trace = session.trace()

    assert len(later) == 2
    assert not first & later
    assert later <= {span.tid for span in trace.named("aten::erf")}
    assert "probed only after the window had begun" in str(trace.info["not_measured"])


def test_every_worker_is_probed_if_asked_for(trainer, record):
    gated = trainer("decoding_by_twelve", "--gated")
    some = record(gated, active=24).trace()
    assert "--all-workers" in str(some.info["not_measured"])
    assert 2 <= len({span.tid for span in some.named("aten::erf")}) <= 8

    every = record(gated, "--all-workers", "-o", "every", active=24).trace()
    assert {span.tid for span in every.named("aten::erf")} == children(gated.pid)
    assert "worker" not in str(every.info["not_measured"])


def test_of_many_short_lived_workers_few_are_probed(trainer, profbpf):
    running = trainer("decoding_in_crowds")
    session = profbpf("-v", "--pid", running.pid, "--active=40", released=True)
    trace = session.trace()

    assert re.search(
        r"the operators of \d+ of \d+ DataLoader workers", str(trace.info["not_measured"])
    )
    assert len(trace.steps) == 40


def test_workers_can_be_left_alone(trainer, record):
    session = record(trainer("decoding", "--gated"), "--without-workers", active=8)
    assert not session.trace().named("aten::erf")
    assert "worker probes" not in session.err.text


@pytest.mark.parametrize("loop", ["decoding_spawned", "decoding_served"])
def test_workers_are_found_behind_the_interpreters_options(trainer, record, loop):
    flags = {"PYTHONNOUSERSITE": "1", "PYTHONWARNINGS": "ignore,ignore::ImportWarning"}
    gated = trainer(loop, "--gated", "--before=2", env=flags | {"PYTHONFAULTHANDLER": "1"})
    trace = record(gated, active=20).trace()
    assert {span.tid for span in trace.named("aten::erf")} == workers_of(gated.pid)


def test_other_spawned_children_are_left_alone_and_told_of(trainer, record):
    session = record(trainer("managed", "--gated"))
    assert "children that multiprocessing spawned" in str(session.trace().info["not_measured"])
    assert session.err.text.count("is a DataLoader's worker") == 1


@pytest.mark.parametrize(
    ("loop", "gap"),
    [
        ("managed", "children that multiprocessing spawned"),
        ("decoding_anew", "too late to be examined|too short-lived to probe"),
    ],
)
def test_gaps_are_told_of_when_a_whole_window_is_read_at_once(trainer, profbpf, loop, gap):
    gated = trainer(loop, "--gated", "--before=8")
    session = profbpf("-v", "--pid", gated.pid, "--wait=0", "--warmup=1", "--active=5").attached()
    gated.step()
    session.err.find("step 0 began")
    session.probes_are("window", "placed")
    session.suspend()
    session.drive(gated, range(6))
    session.resume()
    assert re.search(gap, str(session.trace().info["not_measured"]))


def test_a_large_job_is_narrowed_and_says_so(trainer, profbpf):
    job = [trainer("decoding_by_twelve", "--pause=0.05") for _ in range(4)]
    pids = ",".join(str(rank.pid) for rank in job)
    session = profbpf("-v", "--pid", pids, "--active=12", released=True)
    traces = session.traces()

    assert [[len(s.named("aten::sgn")) for s in trace.steps] for trace in traces] == [[1] * 12] * 4
    assert all("would take too long" in str(trace.info["not_measured"]) for trace in traces)
    assert any(trace.named("aten::erf") for trace in traces)

    for trace in profbpf("--pid", pids, "--all-operators", released=True).traces():
        assert "the trainer had not run" not in str(trace.info["not_measured"])


@pytest.mark.pythons
@pytest.mark.parametrize("loop", ["decoding_spawned_and_retitled", "decoding_served_and_retitled"])
def test_workers_that_have_changed_their_titles(trainer, record, loop):
    gated = trainer(loop, "--gated", "--before=2")
    trace = record(gated, active=20).trace()
    assert {span.tid for span in trace.named("aten::erf")} == workers_of(gated.pid)
