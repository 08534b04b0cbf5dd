"""torch 1.9 to 2.0: a trace has what the library allows, and says what it lacks."""

import json
import subprocess
from collections import Counter

import pytest
from processes import patched_bytes

pytestmark = pytest.mark.old

# Before torch 2.0 a label makes a tensor, and the reference has one label more.
OF_THE_STEPS_LABEL = Counter({"aten::zeros": 1, "aten::empty": 2, "aten::zero_": 1})

# Bits that an old torch's tensors do not have yet hold whatever the heap did.
DIRTY_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.perturb=1:glibc.malloc.tcache_count=0"}


@pytest.fixture(scope="module")
def version(python):
    script = "import torch; print(*torch.__version__.split('.')[:2])"
    return tuple(map(int, subprocess.check_output([python, "-c", script]).split()))


def lacks(trace, what):
    return any(line.startswith(what) for line in trace.info["not_measured"])


@pytest.mark.parametrize("model", ["mlp", "cnn", "transformer"])
def test_the_operators_are_torchs(trainer, capture, tmp_path, model):
    reference = trainer(model, "--gated", "--oracle", tmp_path / "oracle.json")
    reference.step()
    reference.finish()
    events = json.loads((tmp_path / "oracle.json").read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    expected = Counter(event["name"] for event in events if event["name"].startswith("aten::"))
    trace = capture(trainer(model, "--gated"), released=True).trace()

    assert len(trace.steps) == 3
    for step in trace.steps:
        ours = Counter(span.name for span in step.operators())
        assert ours.keys() == expected.keys()
        assert not expected - ours - OF_THE_STEPS_LABEL
        # The old profiler drops a call that seems to be the only one in another of its name.
        assert (ours - expected).total() < 0.02 * ours.total()


@pytest.mark.parametrize("inject", ["never", "always"])
def test_each_option_works_or_is_said_to_be_missing(trainer, capture, version, inject):
    gated, twin = (trainer("plain", "--gated", env=DIRTY_HEAP) for _ in "12")
    trace = capture(gated, "--all", "--inject", inject).trace()
    print(version, trace.info["not_measured"][2:], trace.info["warnings"])

    assert [len(step.named("aten::square")) for step in trace.steps] == [1, 1, 1]
    assert trace.named("autograd::backward")
    assert any("loops.py" in span.name for span in trace.spans)
    assert trace.events("[memory]")
    assert lacks(trace, "labels") == (version < (2, 0))
    assert trace.named("Optimizer.step#SGD.step") or lacks(trace, "labels")
    shapes = trace.named("aten::sgn")[0].args.get("Input Dims")
    assert shapes == (None if lacks(trace, "shapes") else [[2, 4]])
    if shapes:
        strides = trace.named("aten::sgn")[0].args["Input Strides"]
        assert strides == ([[]] if version < (1, 12) else [[4, 1]])
    assert trace.named("autograd::engine::evaluate_function: MeanBackward0")
    if inject == "always" and trace.info["operator_source"] == "probe":
        assert "agent" in str(trace.info["warnings"])
    assert [repr(twin.step()) for _ in gated.out.lines[1:]] == gated.out.text.splitlines()[1:]
    assert patched_bytes(gated.pid) == 0
