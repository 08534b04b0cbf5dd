"""Finding steps in real loops. Each loop calls aten::sgn once a batch."""

import pytest

BATCH, OPTIMIZER, BACKWARD = "batch: a step begins at the first", "optimizer:", "backward:"
EPOCH = [("train", f"batch {index}") for index in range(5)]
VALIDATION = [("validation",)] * 3


def batches_per_step(trace):
    return [len(step.named("aten::sgn")) for step in trace.steps]


@pytest.mark.parametrize(
    ("loop", "option", "rule", "batches"),
    [
        pytest.param("plain", "auto", BATCH, 1, marks=pytest.mark.matrix),
        ("workers", "auto", BATCH, 1),
        ("accumulating", "auto", BATCH, 1),
        ("two_optimizers", "auto", BATCH, 1),
        ("closure", "auto", BATCH, 1),
        ("optimizer_in_backward", "auto", BATCH, 1),
        ("persistent", "auto", BATCH, 1),
        ("skipping_updates", "auto", BATCH, 1),
        ("subclassed", "optimizer", OPTIMIZER, 1),
        pytest.param(
            "no_markers", "function:Job.forward", "function:", 1, marks=pytest.mark.pythons
        ),
        ("zipped", "auto", BATCH, 1),
        ("prefetching", "auto", OPTIMIZER, 1),
        pytest.param("no_loader", "auto", OPTIMIZER, 1, marks=pytest.mark.matrix),
        ("no_optimizer", "auto", BACKWARD, 1),
        pytest.param(
            "inference", "auto", "batch: a step begins at each", 1, marks=pytest.mark.matrix
        ),
        ("accumulating", "optimizer", OPTIMIZER, 2),
        ("optimizer_in_backward", "optimizer", OPTIMIZER, 1),
        ("accumulating", "backward", BACKWARD, 1),
        ("plain", "batch", BATCH, 1),
        ("labelled", "label:inner", "label:inner", 1),
        ("labelled", "label:iteration *", "label:iteration *", 1),
    ],
)
def test_steps_hold_whole_batches(trainer, profbpf, loop, option, rule, batches):
    running = trainer(loop, "--pause", 0.05 if loop == "inference" else 0.02)
    session = profbpf("--pid", running.pid, "--step", option, "--active", 12, released=True)
    trace = session.trace()

    assert batches_per_step(trace) == [batches] * 12
    assert trace.info["step_rule"].startswith(rule)
    assert trace.info["step_rule"] in session.err.text
    assert f"Step = {rule}" in session.out.text


def test_a_compiled_step_is_found_and_not_compiled_again(trainer, record):
    gated = trainer("compiled_step", "--gated", "--before=4")
    compilations = gated.step()
    assert batches_per_step(record(gated, "--all").trace()) == [1, 1, 1]
    assert gated.step() == compilations > 0


def contents(trace):
    """Of every step, also those that are not counted: its phase, and its batch's label."""
    steps = [span for span in trace.spans if "Phase" in span.args]
    labels = [[s.name for s in step.walk() if s.name.startswith("batch ")] for step in steps]
    return [(step.args["Phase"], *found) for step, found in zip(steps, labels)]


@pytest.mark.pythons
def test_validation_is_told_from_training_by_its_place(trainer, capture):
    gated = trainer("validating", "--gated")
    trace = capture(gated, "--wait=10", "--active=10").trace()

    assert batches_per_step(trace) == [1] * 10
    assert not any(step.named("aten::erf") for step in trace.steps)
    asides = [span for span in trace.spans if span.name.startswith("validation step #")]
    assert len(asides) in (3, 6)
    assert [len(step.named("aten::erf")) for step in asides] == [1] * len(asides)

    trace = capture(gated, "--phase=validation", "--wait=5", "--warmup=1").trace()
    assert trace.steps
    assert [len(step.named("aten::erf")) for step in trace.steps] == [1] * len(trace.steps)
    assert not trace.named("aten::sgn")


@pytest.mark.parametrize("loop", ["numbered", "numbered_persistent", "validating"])
def test_epochs(trainer, capture, loop):
    trace = capture(trainer(loop, "--gated"), "--profile-iters=2", "--by-epoch").trace()

    assert contents(trace) == EPOCH + (VALIDATION if loop == "validating" else []) + EPOCH
    assert trace.step_numbers == list(range(10))
    assert not trace.info["partial"]


@pytest.mark.parametrize("batches_left", [0, 1, 2])
def test_attaching_as_validation_ends(trainer, profbpf, batches_left):
    gated = trainer("validating", "--gated", f"--before={8 - batches_left}")
    session = profbpf("-v", "--pid", gated.pid, "--profile-iters=2", "--by-epoch").attached()
    session.pump(gated)
    assert contents(session.trace()) == EPOCH + VALIDATION + EPOCH


def test_attaching_as_a_validation_within_an_epoch_ends(trainer, profbpf):
    gated = trainer("validating_midway", "--gated", f"--before={2 + 3}")
    session = profbpf("-v", "--pid", gated.pid, "--profile-iters=1", "--by-epoch").attached()
    session.pump(gated)
    assert contents(session.trace()) == EPOCH[:2] + VALIDATION + EPOCH[2:]


@pytest.fixture
def epochs_with_late_stacks(trainer, profbpf, own_cache):
    """A first attach sees markers while its search for operators runs, and stacks only after."""

    def run(loop, batches_without_stacks):
        gated = trainer(loop, "--gated", "--before=2")
        options = "-v", "--pid", gated.pid, "--profile-iters=2", "--by-epoch"
        session = profbpf(*options, prefix=own_cache)
        session.probes_are("marker", "placed")
        session.suspend()
        for _ in range(batches_without_stacks):
            gated.step()
        session.resume()
        session.attached().pump(gated)
        return contents(session.trace())

    return run


def test_stacks_come_for_only_the_end_of_validation(epochs_with_late_stacks):
    assert epochs_with_late_stacks("validating", 3 + 3) == EPOCH + VALIDATION + EPOCH


def test_a_draw_without_a_stack_begins_no_epoch(epochs_with_late_stacks):
    assert epochs_with_late_stacks("numbered_shuffling", 1) == EPOCH + EPOCH


@pytest.mark.parametrize("options", ["--profile-iters=1 --by-epoch", "--phase=validation"])
def test_a_loop_that_cannot_show_epochs_or_phases(trainer, profbpf, options):
    session = profbpf("--pid", trainer("prefetching").pid, "--step-timeout=3s", *options.split())
    assert session.wait() == 1
    assert "need a DataLoader on the loop's thread" in session.err.text


def test_a_function_that_never_runs(trainer, profbpf):
    session = profbpf("--pid", trainer("plain").pid, "--step=function:nosuch", "--step-timeout=1s")
    assert session.wait() == 1
    assert "no thread ran a function nosuch" in session.err.text


def test_with_no_steps_it_says_so_and_records_a_time_window(trainer, profbpf):
    session = profbpf("--pid", trainer("no_markers").pid, "--step-timeout", "500ms")
    trace = session.trace()

    said = session.err.text
    assert said.index("no step seen yet") < said.index("falling back to a time window")
    assert not trace.steps
    assert trace.named("aten::sgn")
    assert trace.info["step_rule"].startswith("none")
    assert trace.info["overhead_percent"] is None
    assert not trace.info["partial"]
    assert "3.000s recorded" in session.out.text


def test_duration_cuts_by_time_and_marks_the_whole_steps(trainer, profbpf):
    trace = profbpf("--pid", trainer("plain").pid, "--duration", "700ms").trace()

    begin, end = (event["ts"] for event in trace.json["traceEvents"] if event.get("s") == "g")
    assert end - begin == 700_000
    assert all(begin * 1000 <= span.begin <= span.end <= end * 1000 for span in trace.spans)
    assert set(batches_per_step(trace)) == {1}


def test_an_idle_process_gives_a_trace_that_says_it_is_empty(trainer, profbpf):
    session = profbpf("--pid", trainer("plain", "--gated").pid, "--duration", "50ms")
    assert session.trace().info["warnings"] == ["the process ran no operator during the window"]
    assert "ran no operator" in session.err.text
    assert "Not measured: thread states" in session.out.text


@pytest.mark.pythons
@pytest.mark.parametrize("loop", ["uneven_inference", "uneven_zipped_inference"])
def test_quick_inference_batches_are_steps_too(trainer, profbpf, loop):
    trace = profbpf("--pid", trainer(loop, "--pause=0").pid, "--active=50", released=True).trace()
    assert batches_per_step(trace) == [1] * 50


@pytest.mark.parametrize("loop", ["validating_one_batch", "validating_after_every_step"])
def test_a_lone_validation_batch_is_no_part_of_a_training_step(trainer, profbpf, loop):
    trace = profbpf("--pid", trainer(loop).pid, "--active=13", released=True).trace()
    asides = [span for span in trace.spans if span.name.startswith("validation step #")]

    assert batches_per_step(trace) == [1] * 13
    assert not any(step.named("aten::erf") for step in trace.steps)
    assert [len(step.named("aten::erf")) for step in asides] == [1] * len(asides)
    assert len(asides) >= 3


@pytest.mark.parametrize("rule", ["auto", "optimizer"])
@pytest.mark.parametrize("loop", ["epochs_on_threads", "epochs_on_a_pool"])
def test_a_loop_that_moves_to_another_thread(trainer, profbpf, report, loop, rule):
    running = trainer(loop, "--pause=0")
    trace = profbpf("--pid", running.pid, "--active=17", "--step", rule, released=True).trace()

    assert batches_per_step(trace) == [1] * 17
    assert len({step.tid for step in trace.steps}) >= 3
    steps = report(trace.path)["steps"]
    assert len(steps) == 17
    for part in "data", "forward", "backward", "optimizer":
        assert all(step["breakdown_us"][part] > 0 for step in steps), part


@pytest.mark.parametrize("loop", ["epochs_on_threads", "epochs_on_a_pool"])
def test_serve_follows_it_there(trainer, serve, loop):
    running = trainer(loop, "--pause=0")
    service = serve("--pid", running.pid, released=True).watching(running.pid)
    metrics = service.until(lambda now: (now.value("steps_total", phase="train") or 0) > 50)
    assert metrics.value("step_duration_seconds_sum", phase="train") < 50 * 0.1


def test_a_second_loader_that_comes_first_is_no_validation(trainer, profbpf):
    trace = profbpf("--pid", trainer("replaying_now_and_then").pid, "--active=13").trace()
    assert not [span for span in trace.spans if span.name.startswith("validation step #")]


def test_threads_that_train_at_once_are_not_mixed(trainer, profbpf):
    running = trainer("two_threads_that_train")
    trace = profbpf("--pid", running.pid, "--wait=5", "--active=20", released=True).trace()

    assert len({step.tid for step in trace.steps}) == 1
    assert batches_per_step(trace) == [1] * 20
    assert "several threads make steps" in str(trace.info["warnings"])
