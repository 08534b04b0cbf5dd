"""Python stacks, against the frames that Python itself sees on the same line."""

import re

import pytest
from processes import wait_until

pytestmark = [pytest.mark.matrix, pytest.mark.pythons, pytest.mark.usefixtures("source")]


def stacks_of(trace):
    found = [span for span in trace.named("aten::cos") if "Call stack" in span.args]
    return [span.args["Call stack"] for span in sorted(found, key=lambda span: span.begin)]


def capture(profbpf, gated, *options):
    """The stacks that the trainer noted in one step, and that step's trace."""
    pid = gated.out.text.split()[1]
    session = profbpf("-v", "--pid", pid, "--wait", 0, "--active", 1, *options).attached()
    return session.drive(gated, range(3), armed_for={1})[1], session


@pytest.mark.parametrize("loop", ["noting", "noting_among_idle_threads", "noting_after_fork"])
def test_each_stack_equals_pythons_own(trainer, profbpf, loop):
    noted, session = capture(profbpf, trainer(loop, "--gated"), "--with-stack")
    trace = session.trace()

    assert len(noted) == 10
    assert stacks_of(trace) == noted
    assert trace.info["failed_reads"] == 0
    assert trace.named("autograd::engine::evaluate_function: AddmmBackward0")
    first = min(trace.named("aten::cos"), key=lambda span: span.begin)
    around = [span.name.split(": ")[-1].split(".")[-1] for span in first.ancestors()]
    assert around[:5] == ["forward", "_call_impl", "Inner_0", "call_everywhere", "noting"]
    for span in trace.spans:
        if not span.name.startswith("ProfilerStep") and "Python id" not in span.args:
            assert "Continued" not in span.args


def test_a_stack_past_the_limit_is_marked_as_cut(trainer, profbpf):
    (whole, too_deep), session = capture(profbpf, trainer("deep", "--gated"), "--with-stack")

    assert len(whole.split(";")) == 256
    assert stacks_of(session.trace())[1:] == [
        whole,
        ";".join([*too_deep.split(";")[:256], "(outer frames cut)"]),
    ]


@pytest.mark.parametrize("source", ["agent"])
def test_quick_steps_let_the_agent_take_over_the_stacks_ahead_of_the_window(trainer, profbpf):
    running = trainer("mlp")

    def takes_over_in_time():
        """The window waits only briefly for that, so a busy machine may need several tries."""
        session = profbpf("-v", "--pid", running.pid, "--with-stack", released=True)
        assert session.trace().named("aten::addmm")
        return "the agent may read stacks" in session.err.text.split("window probes placed")[0]

    wait_until(takes_over_in_time)


@pytest.mark.parametrize("source", ["agent"])
def test_the_stacks_that_the_agent_reads_itself(trainer, profbpf):
    gated = trainer("noting_deeply", "--gated")
    session = profbpf("-v", "--pid", gated.pid, "--wait", 0, "--active", 3, "--all").attached()
    session.drive(gated, range(2), armed_for={1})
    session.err.find("the agent may read stacks")
    noted = [gated.step() for _ in range(3)][1]
    noted[1] = ";".join([*noted[1].split(";")[:256], "(outer frames cut)"])
    trace = session.trace()

    assert int(re.search(r"has read (\d+) stacks", session.err.text)[1]) > 2 * len(noted)
    found = stacks_of(trace)
    start = len(found) - 1 - found[::-1].index(noted[0])
    assert found[start : start + len(noted)] == noted
    assert trace.info["failed_reads"] == 0
    assert all(step.named("nn.Module: Inner_0") for step in trace.steps[1:])


def test_python_between_operators_is_sampled_and_says_so(trainer, profbpf):
    _, session = capture(profbpf, trainer("spinning", "--gated"), "--with-stack")
    trace = session.trace()

    for function in ("spin", "nap"):  # 50 ms on the CPU, and 50 ms off it
        spans = [span for span in trace.spans if span.name.endswith(f": {function}")]
        assert all(span.args["Sampled"] for span in spans)
        assert sum(span.end - span.begin for span in spans) > 25e6
    assert not any(span.args.get("Sampled") for span in trace.spans if span.named("aten::sgn"))


def test_rows_by_stack(trainer, profbpf):
    gated = trainer("noting", "--gated")
    noted, session = capture(profbpf, gated, "--group-by-stack-n", 1, "--row-limit", -1)
    session.trace()

    rows = [row for row in session.table() if row["Name"] == "aten::cos"]
    innermost = [stack.split(";")[0] for stack in noted]
    assert len(rows) == len(set(innermost))
    for row in rows:
        ending = row["Source Location"].removeprefix("...")
        assert int(row["# of Calls"]) == sum(frame.endswith(ending) for frame in innermost)
