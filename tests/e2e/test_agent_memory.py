"""The agent wraps torch's CPU allocator for a window, in place of one of the two probes on it."""

import re
from pathlib import Path

import pytest
import shared_memory
from processes import wait_until
from traces import whole

pytestmark = [pytest.mark.agent, pytest.mark.matrix]


def blocks_in(trace):
    assert whole(trace)
    step, events = trace.steps[1], trace.events("[memory]")
    found = [e for e in events if step.begin <= round(e["ts"] * 1000) <= step.end]
    return [(event["args"]["Bytes"], event["tid"] == step.tid) for event in found]


@pytest.fixture
def probed_blocks(trainer, record):
    options = "--profile-memory", "--inject", "never"
    blocks = blocks_in(record(trainer("allocating", "--gated"), *options, expected="probe").trace())
    assert {(4936, False), (-4936, True)} <= set(blocks)
    assert blocks.count((77, True)) == blocks.count((-77, True)) == 500
    return blocks


@pytest.fixture
def wrapped(trainer, profbpf):
    def start(loop, *arguments):
        gated = trainer(loop, "--gated", *arguments)
        schedule = ["--wait", 0, "--warmup", 1, "--active", 1_000_000]
        session = profbpf("-v", "--pid", gated.pid, "--profile-memory", *schedule).attached()
        owners = session.drive(gated, range(3), armed_for={1})
        assert owners[-1] in ("other", None)
        return gated, session

    return start


def test_it_sees_the_blocks_that_probes_see_and_lets_exceptions_pass(
    trainer, record, probed_blocks
):
    gated = trainer("allocating", "--gated")
    session = record(gated, "--profile-memory")

    assert blocks_in(session.trace()) == probed_blocks
    wait_until(lambda: shared_memory.is_idle(gated.pid))
    assert gated.step() == (None if "allocation probes" in session.err.text else "torch")
    gated.finish()


def test_a_table_that_is_not_torchs_is_left_to_the_probe(trainer, record, probed_blocks):
    gated = trainer("allocating_under_a_foreign_table", "--gated")
    session = record(gated, "--profile-memory")

    assert blocks_in(session.trace()) == probed_blocks
    assert "allocation probes placed" in session.err.text
    assert gated.step() in ("other", None)


def test_torch_has_its_table_back_after_a_kill(wrapped):
    gated, session = wrapped("allocating")
    session.process.kill()
    wait_until(lambda: shared_memory.is_idle(gated.pid))

    assert gated.step() in ("torch", None)
    gated.finish()


def test_a_forked_child_gives_torch_its_table_back(wrapped):
    gated, _ = wrapped("allocating_in_a_child", "--before", 0)

    wait_until(lambda: gated.step() in ("torch", None))
    gated.finish()


def test_no_allocation_overtakes_the_free_of_its_address(trainer, record):
    gated = trainer("allocating_on_threads", "--gated")
    trace = record(gated, "--profile-memory", active=1, released=True).trace()
    live, count = set(), 0

    assert (trace.step_numbers, trace.info["lost_events"]) == ([1], 0)
    for event in trace.events("[memory]"):
        address, is_new = event["args"]["Addr"], event["args"]["Bytes"] > 0
        assert (address in live) != is_new
        live ^= {address}
        count += is_new
    assert count > 4 * 3000


def test_without_the_probe_on_frees_there_are_no_allocations_either(trainer, record, tmp_path):
    maps = Path(f"/proc/{trainer('plain', '--gated').pid}/maps").read_text()
    original, copy = Path(re.search(r"/\S+/libc10\.so", maps)[0]), tmp_path / "libc10.so"
    same_hash = b"Reporter6DeleteEPv", b"Reporter6EDleteEPv"
    copy.write_bytes(original.read_bytes().replace(*same_hash))
    env = {"LD_PRELOAD": str(copy), "LD_LIBRARY_PATH": str(original.parent)}
    trace = record(trainer("plain", "--gated", env=env), "--profile-memory").trace()

    assert "memory: this torch's allocator is unknown" in trace.info["not_measured"]
    assert not trace.events("[memory]")
