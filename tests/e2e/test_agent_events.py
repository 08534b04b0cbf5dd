"""What the agent sees and the probes do not, against torch.profiler."""

import ast
import subprocess

import pytest
from traces import Trace

pytestmark = [pytest.mark.matrix, pytest.mark.agent]


def names(spans):
    """Without what only one of the two profilers has."""
    own = ("autograd::backward", "TorchDynamo", "Torch-Compiled", "AOTDispatcher", "Pregraph", "##")
    return sorted(span.name for span in spans if not span.name.startswith(own))


def oracle_of(trainer, loop, path):
    reference = trainer(loop, "--gated", "--oracle", path, "--all")
    for _ in range(2):
        reference.step()
    reference.finish()
    return Trace(path, ours=False)


def test_every_event_of_a_step_is_torchs(trainer, record, tmp_path):
    oracle = oracle_of(trainer, "transformer", tmp_path / "oracle")
    trace = record(trainer("transformer", "--gated")).trace()

    step = oracle.steps[1]
    theirs = [s for s in oracle.spans if step.begin <= s.begin <= step.end and s is not step]
    assert names(trace.steps[0].walk()) == names(theirs)
    assert not any("custom operators" in line for line in trace.info["not_measured"])


def test_a_custom_operator(trainer, record, tmp_path):
    oracle = oracle_of(trainer, "custom_operators", tmp_path / "oracle")
    trace = record(trainer("custom_operators", "--gated"), "--all").trace()

    expected = oracle.named("shop::scale")[0].args
    for step in trace.steps:
        (scale,) = step.named("shop::scale")
        for key in ("Input Dims", "Input type", "Concrete Inputs"):
            assert scale.args[key] == expected[key]
        assert "custom_operators" in scale.args["Call stack"]
        (inner,) = scale.named("aten::mul")
        assert "<lambda>" in inner.args["Call stack"].split(";")[0]
        assert inner.args["flops"] == 8
        assert len(step.named("aten::cos")) == 1
        assert not any("Continued" in span.args for span in scale.walk())


@pytest.mark.long
def test_a_compiled_model_is_seen_and_not_compiled_again(trainer, record, tmp_path):
    gated = trainer("compiled", "--gated")
    graphs = gated.step()
    trace = record(gated, "--record-shapes").trace()
    assert gated.step() == graphs > 0

    oracle = oracle_of(trainer, "compiled", tmp_path / "oracle")
    step = oracle.steps[1]
    theirs = [s for s in oracle.spans if step.begin <= s.begin <= step.end and s is not step]
    assert names(trace.steps[0].walk()) == names(theirs)
    (forward,) = trace.steps[0].named("CompiledFunction")
    regions = [s for s in trace.steps[0].walk() if s.name.startswith("Torch-Compiled Region")]
    assert len(regions) == sum(s.name.startswith("Torch-Compiled Region") for s in theirs)
    (backward,) = trace.steps[0].named("CompiledFunctionBackward")
    assert forward.args["Sequence number"] == backward.parent.args["Sequence number"]


def test_a_script_function_that_ends_on_another_thread(trainer, record, python):
    if subprocess.run([python, "-c", "import torch; torch.jit.script"]).returncode:
        pytest.skip("this torch has no torch.jit.script")
    trace = record(trainer("scripted", "--gated"), "--record-shapes").trace()

    assert len(trace.named("aten::cos")) == len(trace.named("aten::mm")) - 3 == 9
    pieces = trace.named("awaiting")
    calls = [piece for piece in pieces if not piece.args.keys() & {"Continued", "Cut"}]
    assert all(call.args["Input Dims"] == [[300, 300]] for call in calls)
    # The other thread wakes the caller first, so an end may come late.
    assert 6 <= len(calls) <= 9
    assert sum(bool(call.named("aten::sgn")) for call in calls) < 6
    assert {event["cat"] for event in trace.events("awaiting")} == {"cpu_op"}


def test_a_collective_and_its_work_on_another_thread(trainer, record):
    gated = trainer("collective", "--gated")
    trace = record(gated, "--record-shapes").trace()

    for step in trace.steps:
        (call,) = step.named("c10d::allreduce_")
        assert call.args["Input Dims"][0] == [[100]]
        (work,) = [s for s in trace.named("gloo:all_reduce") if step.begin < s.begin < step.end]
        assert work.args["Input Dims"] == [[100]]
        assert work.tid != gated.pid
        assert call.begin < work.begin


def test_torch_profiler_works_before_during_and_after(trainer, record, source):
    gated = trainer("self_profiling", "--gated")
    before = gated.step()
    session = record(gated, "--all")
    trace = session.trace()
    gated.step()

    assert len(before) > 40
    for line in gated.out.lines[1:]:
        assert ast.literal_eval(line) == before
    assert [len(step.named("aten::sgn")) for step in trace.steps] == [1, 1, 1]


def test_a_very_long_name_is_cut(trainer, record):
    trace = record(trainer("endless_names", "--gated")).trace()

    assert len(trace.named("shop::" + "n" * 1018 + "...")) == 3


def test_a_trainer_without_labels_is_spared_the_probes_that_pair_them(trainer, profbpf):
    session = profbpf("-v", "--pid", trainer("no_optimizer", "--pause", 0).pid)
    trace = session.trace()

    news = session.err.text
    assert news.index("label pairing probes: removing") < news.index("window probes placed")
    assert [len(step.named("aten::sgn")) for step in trace.steps] == [1, 1, 1]
