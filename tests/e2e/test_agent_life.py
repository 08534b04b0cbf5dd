"""An agent outlives its profbpf, and outlasts whatever happens to either side."""

import random
import re
import struct
import threading
from pathlib import Path

import pytest
import shared_memory
from processes import patched_bytes, wait_until
from traces import whole

pytestmark = pytest.mark.agent


@pytest.fixture
def mid_window(trainer, profbpf):
    def start(loop, *arguments, active=3, **options):
        gated = trainer(loop, "--gated", *arguments)
        schedule = ["--wait", 0, "--warmup", 1, "--active", active]
        session = profbpf("-v", "--pid", gated.pid, *schedule, **options).attached()
        session.drive(gated, range(2), armed_for={1})
        session.err.find("step 1 began")
        return gated, session

    return start


@pytest.mark.matrix
def test_losses_are_the_same_and_nothing_but_the_idle_agent_stays(trainer, record):
    alone = trainer("throwing", "--gated")
    expected = [alone.step() for _ in range(12)]
    gated = trainer("throwing", "--gated")
    descriptors = set(Path(f"/proc/{gated.pid}/fd").iterdir())

    first = record(gated, "--all", released=True)
    assert whole(first.trace())
    second = record(gated)  # another build
    assert whole(second.trace())
    gated.step()
    gated.step()

    assert [float(line) for line in gated.out.lines[1:]] == expected
    assert "loading the agent" not in second.err.text
    assert "loaded already" in second.err.text
    assert len(shared_memory.ranges(gated.pid)) == 1
    wait_until(lambda: shared_memory.is_idle(gated.pid))
    assert set(Path(f"/proc/{gated.pid}/fd").iterdir()) == descriptors
    assert "TracerPid:\t0\n" in Path(f"/proc/{gated.pid}/status").read_text()
    assert patched_bytes(gated.pid) == 0
    gated.finish()


def test_an_agent_of_another_protocol_gets_a_neighbour(trainer, profbpf):
    running = trainer("plain", "--pause", 0)
    assert whole(profbpf("--pid", running.pid).trace())
    with shared_memory.open_memory(running.pid) as memory:
        memory[shared_memory.PROTOCOL] += 1

    assert whole(profbpf("--pid", running.pid).trace())
    assert len(shared_memory.ranges(running.pid)) == 2


def test_it_stops_by_itself_when_profbpf_dies(mid_window, record):
    gated, session = mid_window("plain")
    assert not shared_memory.is_idle(gated.pid)
    session.process.kill()

    wait_until(lambda: shared_memory.is_idle(gated.pid))
    with shared_memory.open_memory(gated.pid) as memory:
        before = memory[: shared_memory.CHUNKS]
        gated.step()
        assert memory[: shared_memory.CHUNKS] == before
    assert shared_memory.is_idle(gated.pid)
    assert whole(record(gated).trace())


def test_a_profbpf_that_was_held_up_keeps_what_it_had_read(mid_window):
    gated, session = mid_window("plain", active=9)
    gated.step()
    session.err.find("step 2 began")
    shared_memory.await_heartbeat(gated.pid)  # so it has read on past that step's beginning
    session.suspend()
    wait_until(lambda: shared_memory.is_idle(gated.pid))
    session.drive(gated, range(10))
    session.resume()
    trace = session.trace()

    assert "the agent stopped" in trace.info["warnings"][0]
    assert trace.info["partial"] is True
    assert trace.step_numbers == [1, 2]
    assert len(trace.steps[0].named("aten::sgn")) == 1


def test_a_second_profbpf_at_the_same_time_uses_probes(mid_window, record):
    gated, first = mid_window("plain", active=6)
    second = record(gated, expected="probe").trace()
    gated.step()

    assert "another profbpf is using it" in second.info["warnings"][0]
    assert whole(second)
    assert [len(step.named("aten::sgn")) for step in first.trace().steps] == [1] * 6


@pytest.mark.matrix
def test_a_child_forked_in_the_window_is_not_recorded_and_can_get_its_own(mid_window, record):
    gated, session = mid_window("handing_over", "--before", 0, active=9)
    gated.step()
    child, has_memory = gated.step()
    gated.step()
    session.process.terminate()

    assert not has_memory
    assert {span.tid for span in session.trace().spans} == {gated.pid}
    parent, gated.pid = gated.pid, child
    trace = record(gated).trace()
    gated.pid = parent
    assert whole(trace)
    assert trace.steps[0].tid == child
    gated.finish()


@pytest.mark.matrix
def test_workers_that_fork_and_exit_through_many_windows(trainer, profbpf):
    running = trainer("workers", "--pause", 0, "--gated")
    session = profbpf("-v", "--pid", running.pid, "--wait", 0, "--repeat", 5).attached()
    traces = session.drive(running, range(22), armed_for={1, 5, 9, 13, 17}) and session.traces()

    assert [whole(trace) for trace in traces] == [True] * 5
    running.finish()


@pytest.mark.long
def test_a_full_pool_drops_by_count_and_never_blocks(mid_window):
    gated, session = mid_window("flood", "--before", 0, active=5, released=True)
    done = threading.Event()

    def stand_in_for_heartbeat():
        with shared_memory.open_memory(gated.pid) as memory:
            while not done.wait(0.05):
                memory[shared_memory.HEARTBEAT] = (memory[shared_memory.HEARTBEAT] + 1) % 256

    threading.Thread(target=stand_in_for_heartbeat, daemon=True).start()
    session.suspend()
    session.drive(gated, range(3))
    session.resume()
    session.err.find("step 4 began")
    done.set()
    session.drive(gated, range(2))
    trace = session.trace()

    assert trace.step_numbers == [1, 2, 3, 4, 5]
    assert all(step.named("autograd::backward") for step in trace.steps)
    assert len(trace.steps[4].named("aten::neg_")) == 300_000
    seen = sum(1 if span.args.get("Cut") else 2 for span in trace.named("aten::neg_"))
    # What remains is the other events of the steps that were lost.
    assert 0 <= seen + trace.info["lost_events"] - 2 * 5 * 300_000 < 1000
    assert trace.info["lost_events"] > 100_000


@pytest.mark.parametrize("seed", range(2))
def test_records_that_were_written_over_give_a_valid_trace_that_says_so(mid_window, seed):
    gated, session = mid_window("transformer", active=6)
    chance = random.Random(seed)
    session.suspend()
    session.drive(gated, range(3))
    with shared_memory.open_memory(gated.pid) as memory:
        for at in range(shared_memory.CHUNKS, len(memory), shared_memory.CHUNK_BYTES):
            used = struct.unpack_from("I", memory, at)[0] & 0xFFFF
            for _ in range(used // 500):
                memory[at + 64 + chance.randrange(used)] = chance.randrange(256)
    session.resume()
    session.drive(gated, range(3))
    trace = session.trace()

    assert trace.step_numbers == [1, 2, 3, 4, 5, 6]
    assert trace.info["lost_events"] > 0
    assert re.search("wrote over the agent's records", session.err.text)
    gated.finish()


@pytest.mark.pythons
def test_its_thread_makes_no_fork_warn(trainer, capture):
    gated = trainer("counting_fork_warnings", "--gated")
    if gated.step():
        pytest.skip("this torch has threads of its own")
    for _ in range(2):
        trace = capture(gated).trace()
        assert trace.info["operator_source"] == "agent"
        assert whole(trace)
    assert [gated.step() for _ in range(50)] == [0] * 50


def test_it_stops_by_itself_in_a_trainer_that_forks_all_the_time(trainer, profbpf):
    running = trainer("counting_fork_warnings", "--pause=0")
    session = profbpf("--pid", running.pid, "--duration=100s")
    session.err.find("recording for")
    assert not shared_memory.is_idle(running.pid)
    session.process.kill()
    wait_until(lambda: shared_memory.is_idle(running.pid))
