"""What can go wrong with CUPTI. The stand-in aborts its trainer at any misuse."""

import re

import pytest
import shared_memory
from processes import wait_until, with_scratch_of
from test_gpu_timeline import CALLS, SCALE, calls_of, is_complete, troubles
from traces import whole

pytestmark = pytest.mark.long


def assert_probes_stood_in(session, reason):
    trace = session.trace()
    assert re.search(f"stand in for the GPU timeline: .*{reason}", session.err.text)
    assert re.search(f"GPU timeline: .*{reason}", trace.info["not_measured"][0])
    assert trace.info["gpu_source"] == "probe"
    assert whole(trace)
    assert set(CALLS) <= {call.name for call in calls_of(trace, trace.steps[0])}


@pytest.fixture
def mid_window(gpu_trainer, profbpf):
    """In a window that ends when profbpf is told to, unless it has a duration."""

    def start(*options, **settings):
        gated = gpu_trainer(**settings)
        window = options or ["--active", 100_000]
        session = profbpf("-v", "--pid", gated.pid, *window, expected="agent")
        session.pump(gated, "recording for" if options else ": active")
        return gated, session

    return start


@pytest.mark.parametrize(
    ("settings", "reason", "subscriptions"),
    [
        ({"subscribe_result": 39}, "another tool has CUPTI", 0),
        ({"traces_for_another": 1, "version": 130200}, "another tool has CUPTI", 0),
        ({"enable_result": 35}, "refused to start .its error 35", 1),
        ({"cupti": ""}, "has not loaded libcupti", 0),
        ({"version": 140000}, "from CUDA 11.8 to 13", 0),
        ({"version": 130000}, "13.0.0 can deadlock.*--inject always", 0),
        ({"version": 22, "graphs": 1}, "uses CUDA graphs.*--inject always", 0),
        ({"version": 18, "cupti": "libcupti.so.11.standin"}, "under CUDA 11.*--inject always", 0),
        ({"version": 18, "cupti": "libcupti.so.2022.3.0"}, "under CUDA 11.*--inject always", 0),
        ({"version": 18}, "under CUDA 11.*--inject always", 0),
    ],
)
def test_launch_probes_stand_in(gpu_trainer, capture, settings, reason, subscriptions):
    gated = gpu_trainer(**settings)
    assert_probes_stood_in(capture(gated), reason)

    last = gated.step()
    assert (last["subscriptions"], last["is_attached"]) == (subscriptions, 0)
    assert bool(shared_memory.ranges(gated.pid)) == ("cupti" not in settings)
    gated.finish()


@pytest.mark.parametrize("old", [{"version": 22}, {"version": 18, "cupti": "libcupti.so.2022.4.0"}])
def test_an_old_cupti_is_used_where_a_whole_step_has_no_graph(gpu_trainer, capture, old):
    gated = gpu_trainer(**old)
    assert is_complete(capture(gated).trace())
    assert gated.step()["is_attached"] == 0

    gated.step("graphs=1")
    assert_probes_stood_in(capture(gated), "uses CUDA graphs")
    gated.finish()


def test_always_warns_and_goes_on(gpu_trainer, capture):
    gated = gpu_trainer(version=22, graphs=1)
    for _ in range(2):
        session = capture(gated, "--inject", "always")
        trace = session.trace()
        assert "going on as --inject always asks, although" in session.err.text
        assert "may stay slower" in troubles(trace)[0]
        assert [kernel.name for kernel in trace.kernels].count("node") == 12
        assert "could not be shut down fully" in session.err.text
    assert gated.step()["finalizations"] == 0
    gated.finish()


def test_cuda_11_works_without_graphs_and_never_with_them(gpu_trainer, capture):
    gated = gpu_trainer(version=18, cupti="libcupti.so.11.standin")
    assert is_complete(capture(gated, "--inject", "always").trace())
    gated.step("graphs=1")
    assert_probes_stood_in(capture(gated, "--inject", "always"), "this one launches graphs")


@pytest.mark.parametrize(
    ("knob", "warning"),
    [
        ("drop_every", "events were lost"),
        ("untimed_every", "had no times for them"),
        ("off_clock_every", "not on CUPTI's clock"),
    ],
)
def test_losses_are_counted_exactly(mid_window, knob, warning):
    gated, session = mid_window()
    gated.step(f"{knob}=3")
    gated.step()
    faulty = gated.step(f"{knob}=0")["faulty_kernels"]
    gated.step()
    session.process.terminate()
    trace = session.trace()

    launches = [call for call in trace.calls if "Launch" in call.name]
    assert trace.info["lost_events"] == faulty == len(launches) - len(trace.kernels) > 0
    assert warning in str(troubles(trace))


def assert_on_our_clock(trace):
    assert {call.parent.name for call in trace.named("cudaMemcpyAsync")} == {"aten::erf"}
    assert not any("Continued" in span.args for span in trace.calls)
    for kernel in trace.kernels:
        assert kernel.name != SCALE or kernel.end - kernel.begin == pytest.approx(200_000, abs=300)


@pytest.mark.parametrize("ppm", [-400, 1_450_000], ids=["drifting", "counting ticks"])
def test_a_skewed_clock(gpu_trainer, capture, ppm):
    trace = capture(gpu_trainer(clock_offset_ns=12345, clock_ppm=ppm), "--active", 50).trace()
    assert is_complete(trace)
    assert_on_our_clock(trace)
    assert not troubles(trace)


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_a_clock_that_is_set_in_the_window(mid_window, seconds):
    gated, session = mid_window("--duration", "1s")
    gated.step(f"step_ns={seconds}000000000 step_at_ns=now")
    session.pump(gated)
    trace = session.trace()

    assert is_complete(trace)
    assert_on_our_clock(trace)
    assert re.fullmatch(r"CUPTI's clock jumped by 3[56]\d{5}\.\d+ ms.*", *troubles(trace))


def test_gpu_times_that_lie_before_their_launch_are_told(gpu_trainer, capture):
    trace = capture(gpu_trainer(early_ns=2_000_000)).trace()
    assert is_complete(trace)
    assert re.match(r"GPU work seems to begin up to 1\.9\d+ ms before", *troubles(trace))


def test_a_flush_that_hangs_holds_up_neither_side(mid_window):
    gated, session = mid_window("--duration", "300ms")
    gated.step("flush_hangs=1")
    last = session.pump(gated)
    trace = session.trace()

    assert re.search("the GPU timeline may lack .*CUPTI does not answer", str(troubles(trace)))
    assert "CUPTI has not stopped" in session.err.text
    assert trace.named("aten::erf")
    assert last["is_attached"]
    gated.step("flush_hangs=0")
    wait_until(lambda: not gated.step()["is_attached"])
    gated.finish()


def test_a_trainer_that_is_stopped_for_a_while_keeps_its_timeline(mid_window):
    gated, session = mid_window("--duration", "7s")
    gated.step()
    gated.step()
    gated.suspend()
    session.probes_are("window", "removed")
    gated.resume()
    session.pump(gated)
    trace = session.trace()

    assert not troubles(trace)
    assert "CUPTI has been shut down" in session.err.text


def test_launches_without_a_kernel_are_told(mid_window):
    gated, session = mid_window()
    gated.step("omit_every=1")
    gated.step("omit_every=0")
    session.process.terminate()
    assert "4 launches that have no kernel" in str(session.trace().info["not_measured"])


def test_an_idle_trainer_shuts_cupti_down_at_its_next_call(mid_window):
    gated, session = mid_window("--duration", "1s")
    for _ in range(3):
        gated.step()
    trace = session.trace()

    assert is_complete(trace)
    assert "shuts down at the trainer's next CUDA call" in session.err.text
    assert gated.step("gpu=idle")["is_attached"] == 1
    assert gated.step("gpu=busy")["is_attached"] == 0
    gated.finish()


def test_a_window_takes_up_a_shutdown_that_is_still_waiting(gpu_trainer, profbpf):
    gated = gpu_trainer()
    schedule = ["--wait", 250, "--skip-first-wait", "--repeat", 2, "--active", 40]
    session = profbpf("-v", "--pid", gated.pid, *schedule, expected="agent")
    session.pump(gated, ": active")
    gated.step("gpu=idle")
    session.pump(gated, "CUPTI stopped")
    wait_until(
        lambda: session.pump(gated, "began") and session.err.text.count("CUPTI started") == 2
    )
    gated.step("gpu=busy")
    last = session.pump(gated)

    assert session.traces()[1].kernels
    assert (last["subscriptions"], last["finalizations"]) == (1, 1)


def test_fifty_windows_back_to_back(gpu_trainer, capture):
    gated = gpu_trainer()
    options = ["--wait", 0, "--warmup", 0, "--active", 2, "--repeat", 50]
    traces = capture(gated, *options, released=True).traces()

    assert [bool(is_complete(trace)) for trace in traces] == [True] * 50
    assert gated.step()["is_attached"] == 0
    gated.finish()


def test_cupti_is_shut_down_when_profbpf_dies(mid_window, capture):
    gated, session = mid_window()
    session.process.kill()
    wait_until(lambda: shared_memory.is_idle(gated.pid))
    wait_until(lambda: not gated.step()["is_attached"])

    assert is_complete(capture(gated).trace())
    gated.finish()


def test_a_trainer_that_exits_in_the_window_hands_over_its_work(mid_window):
    gated, session = mid_window()
    gated.step()
    gated.finish()
    trace = session.trace()

    assert trace.info["partial"]
    assert is_complete(trace)


def test_a_trainer_that_writes_over_the_ring_is_told_on(mid_window):
    gated, session = mid_window()
    with shared_memory.open_memory(gated.pid) as memory:
        session.suspend()
        gated.step()
        written = shared_memory.number(memory, shared_memory.GPU_WRITTEN)
        wait_until(lambda: shared_memory.number(memory, shared_memory.GPU_WRITTEN) > written)
        memory[shared_memory.GPU_RING : shared_memory.GPU_RING + (1 << 20)] = b"\xff" * (1 << 20)
    session.resume()
    session.process.terminate()

    assert "wrote over CUPTI's records" in str(troubles(session.trace()))
    gated.finish()


def test_kernels_that_fill_the_scratch_directory_are_still_sorted(gpu_trainer, capture):
    gated = gpu_trainer("launch_storm", each=10_000)
    options = ["--wait", 0, "--warmup", 0, "--active", 16, "--to", "none"]
    session = capture(gated, *options, released=True, **with_scratch_of("80m"))

    assert session.wait() == 0, session.err.text
    assert "partial trace: the scratch directory (TMPDIR)" in session.err.text
    assert max(int(row["# of Calls"]) for row in session.table()) > 300_000
