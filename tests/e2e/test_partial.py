"""Windows that end early or lose events still give a valid trace, which says so."""

import signal
import time

import pytest
from held_ring import unfinished_record
from processes import wait_until, with_scratch_of


@pytest.fixture
def mid_window(trainer, profbpf):
    """A gated trainer that has run steps 2 and 3 of a longer window."""

    def start(loop="plain", *arguments, **options):
        gated = trainer(loop, "--gated", *arguments)
        session = profbpf("-v", "--pid", gated.pid, "--active", 9, **options).attached()
        session.drive(gated, range(4), armed_for={2})
        return gated, session

    return start


def check_partial(session, reason):
    trace = session.trace()
    assert trace.info["partial"] is True
    assert reason in trace.info["warnings"][0]
    assert f"partial trace: {reason}" in session.err.text
    assert trace.step_numbers == [2, 3]
    assert [step.args.get("Cut") for step in trace.steps] == [None, "end"]
    assert [len(step.named("aten::sgn")) for step in trace.steps] == [1, 1]
    assert "(unfinished)" in session.out.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt(mid_window, number):
    _, session = mid_window(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    session.process.send_signal(number)
    check_partial(session, "profbpf was interrupted")


@pytest.mark.parametrize("ending", ["exits", "is killed"])
def test_the_trainers_end(mid_window, ending, source):
    gated, session = mid_window()
    gated.finish() if ending == "exits" else gated.process.kill()
    check_partial(session, "the trainer exited")


def test_an_exec(mid_window, source):
    gated, session = mid_window("execs", "--before", 0)
    gated.release()
    check_partial(session, "the trainer replaced itself")


def test_a_hang(trainer, profbpf):
    gated = trainer("plain", "--gated")
    schedule = ["--wait", 0, "--warmup", 0, "--step-timeout", "3s"]
    session = profbpf("--pid", gated.pid, *schedule).attached()
    gated.step()
    assert "no step ended within" in session.trace().info["warnings"][0]
    assert "'profbpf dump' shows where" in session.err.text


def test_the_step_that_hangs_is_the_slowest(trainer, profbpf, report):
    gated = trainer("plain", "--gated")
    schedule = ["--wait=0", "--warmup=0", "--active=9", "--step-timeout=3s"]
    session = profbpf("--pid", gated.pid, *schedule).attached()
    for _ in range(3):
        gated.step()
    trace = session.trace()
    slowest, *others = report(trace.path)["outliers"]

    assert (slowest["number"], slowest["unfinished"]) == (trace.step_numbers[-1], True)
    assert not any(other["unfinished"] for other in others)
    assert f"Slowest step: #{slowest['number']}, unfinished after " in session.out.text
    assert slowest["line"] in session.out.text


def test_an_interrupt_before_the_window_writes_nothing_and_fails(trainer, profbpf):
    session = profbpf("--pid", trainer("plain", "--gated").pid).attached()
    session.process.send_signal(signal.SIGINT)
    assert session.wait() == 1
    assert "there is no trace" in session.err.text
    assert list(session.directory.iterdir()) == []


def test_an_interrupt_claims_no_time_behind_an_unfinished_record(mid_window):
    gated, session = mid_window()
    with unfinished_record(session, gated):
        held = time.time_ns()
        gated.step()
        session.process.terminate()
        trace = session.trace()

    assert trace.step_numbers == [2, 3]
    assert trace.wall(trace.steps[-1].end) < held


def test_a_timed_window_waits_for_an_unfinished_record(trainer, profbpf):
    gated = trainer("plain", "--gated")
    session = profbpf("-v", "--pid", gated.pid, "--duration=2s")
    session.pump(gated, "recording for")
    long_over = time.monotonic() + 2.5
    with unfinished_record(session, gated):
        held = time.time_ns()
        gated.step()
        wait_until(lambda: time.monotonic() > long_over)
    trace = session.trace()

    assert [trace.wall(span.begin) > held for span in trace.named("aten::sgn")].count(True) == 1


def most_records_of_states(pid):
    """So far: a stack and three states for each turn on a CPU, and a sample for each 4 ms."""
    with open(f"/proc/{pid}/schedstat") as file:
        running_ns, _, turns = map(int, file.read().split())
    return 4 * turns + running_ns // 4_000_000


@pytest.mark.long
def test_a_full_ring_loses_operators_by_count_but_no_step(trainer, profbpf):
    gated = trainer("flood", "--gated", "--before", 0)
    gated.step()
    schedule = ["--wait", 0, "--warmup", 0, "--active", 3]
    session = profbpf("-v", "--pid", gated.pid, *schedule, released=True).attached()
    states_before = most_records_of_states(gated.pid)
    session.suspend()
    session.drive(gated, range(2))
    session.resume()
    session.err.find("step 1 began")
    session.drive(gated, range(2, 4))
    states = most_records_of_states(gated.pid) - states_before
    trace = session.trace()

    assert trace.step_numbers == [0, 1, 2]
    assert all(step.named("autograd::backward") for step in trace.steps)
    per_step = len(trace.steps[2].operators())
    operators = [span for span in trace.spans if span.name.startswith("aten::")]
    seen_hits = sum(1 if span.args.get("Cut") else 2 for span in operators)
    assert len(trace.steps[2].named("aten::neg_")) == 300_000
    beside_operators = states + 3 * 50  # autograd's probes have some twenty hits a step
    assert 0 <= seen_hits + trace.info["lost_events"] - 2 * 3 * per_step < beside_operators
    assert f"{trace.info['lost_events']} events were lost" in session.err.text


def test_losses_behind_an_unfinished_record_count_in_their_window(trainer, profbpf):
    gated = trainer("flood", "--gated", "--before", 0)
    gated.step()
    schedule = ["--wait", 0, "--warmup", 0, "--active", 1]
    session = profbpf("-v", "--pid", gated.pid, *schedule, released=True).attached()
    with unfinished_record(session, gated):
        gated.step()
    session.err.find("step 0 began")
    gated.step()
    trace = session.trace()

    assert len(trace.named("aten::neg_")) < 300_000
    assert 2 * len(trace.named("aten::neg_")) + trace.info["lost_events"] >= 2 * 300_000


def running_after_the_flood(trace, until):
    *_, last = (span for span in trace.named("aten::neg_") if "Cut" not in span.args)
    states = [state for state in trace.states if state.args["Thread"] == last.tid]
    waits = [state for state in states if state.name != "running" and state.begin >= last.end]
    return until - last.end - sum(wait.end - wait.begin for wait in waits)


def test_a_scratch_directory_that_fills_up_after_an_unfinished_record(trainer, profbpf):
    gated = trainer("flood", "--gated", "--before", 0)
    gated.step()
    session = profbpf("-v", "--pid", gated.pid, "--duration=1h", **with_scratch_of("2m"))
    session.err.find("recording for")
    with unfinished_record(session, gated):
        gated.step()
    trace = session.trace()
    (end,) = trace.events("Record Window End")

    assert "TMPDIR" in trace.info["warnings"][0]
    assert 10_000 < len(trace.named("aten::neg_")) < 300_000
    assert running_after_the_flood(trace, until=end["ts"] * 1000) < 1_000_000


def test_a_scratch_directory_that_fills_up(trainer, profbpf):
    gated = trainer("flood", "--gated", "--before", 0)
    schedule = ["--wait", 0, "--warmup", 0]
    session = profbpf("--pid", gated.pid, *schedule, **with_scratch_of("2m")).attached()
    gated.step()
    trace = session.trace()

    assert trace.info["partial"] is True
    assert "TMPDIR" in trace.info["warnings"][0]
    assert 10_000 < len(trace.named("aten::neg_")) < 300_000
    assert running_after_the_flood(trace, until=trace.steps[0].end) < 1_000_000


def test_a_window_too_large_for_memory_is_sorted_in_the_directory_that_it_filled(trainer, profbpf):
    gated = trainer("flood", "--gated", "--before", 0)
    options = ["--wait", 0, "--warmup", 0, "--active", 99, "--to", "none"]
    session = profbpf("--pid", gated.pid, *options, released=True, **with_scratch_of("176m"))
    session.attached().pump(gated)

    assert session.wait() == 0, session.err.text
    assert "TMPDIR" in session.err.text
    (row,) = (row for row in session.table() if row["Name"] == "aten::neg_")
    assert int(row["# of Calls"]) > 2_700_000


def test_a_window_that_reaches_its_size_limit(trainer, profbpf, source):
    gated = trainer("flood", "--gated", "--before", 0)
    options = ["--wait", 0, "--warmup", 0, "--max-window", "1M"]
    session = profbpf("--pid", gated.pid, *options, released=True).attached()
    gated.step()
    trace = session.trace()

    assert trace.info["partial"] is True
    assert "size limit (--max-window)" in trace.info["warnings"][0]
    assert "size limit (--max-window)" in session.err.text
    assert 10_000 < len(trace.named("aten::neg_")) < 300_000


def test_what_was_running_when_the_trainer_died_lasts_until_then(mid_window):
    gated, session = mid_window("stuck")
    killed = time.time_ns()
    gated.process.kill()
    trace = session.trace()

    last = trace.named("stuck")[-1]
    assert last.args["Cut"] == "end"
    assert trace.wall(last.end) > killed - 1000
