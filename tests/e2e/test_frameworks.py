"""The workflows of docs/frameworks.md, against the frameworks themselves."""

import json
import re
from pathlib import Path

import pytest
from jobs import Job, labels
from manual import COMMANDS, documented, documented_config
from processes import TRAINERS

pytestmark = pytest.mark.frameworks

HOOKS = {"training_step_and_backward", "training_step", "backward"}
HOOKS |= {"validation_step", "test_step", "predict_step"}


@pytest.fixture
def framework(trainer, tmp_path):
    def start(name, **settings):
        options = [f"--set={key}={value}" for key, value in settings.items()]
        return trainer(name, f"--set=directory={tmp_path}", *options)

    return start


def run(session, gated, phase="train", first=None):
    """Runs it through the capture, and holds it before step `first` until the probes are in."""
    session.attached()
    begun = 0
    while first is not None and begun < first:
        begun += gated.step().startswith(phase)
    if first is not None:
        session.probes_are("window", "placed")
    session.pump(gated)
    return session


def batches(trace):
    """Each step's phase, with the phases and numbers of the batches that ran in it."""
    steps = [span for span in trace.spans if "Phase" in span.args]
    found = [[re.fullmatch(r"([a-z]+) (\d+)", s.name) for s in step.walk()] for step in steps]
    return [
        (step.args["Phase"], [(label[1], int(label[2])) for label in inside if label])
        for step, inside in zip(steps, found)
    ]


def check_one_batch_each(trace, per_training_step=1):
    for phase, inside in batches(trace):
        expected = per_training_step if phase == "train" else 1
        assert [theirs for theirs, _ in inside] == [phase] * expected
    return "".join(phase[:2] + " " for phase, _ in batches(trace))


def hooks(span):
    """As a tree."""
    tree = []
    for child in span.children:
        tree += [(child.name, hooks(child))] if child.name in HOOKS else hooks(child)
    return tree


def test_every_documented_command_is_run():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    parts = re.findall(r'documented\("(.*?)"', sources)
    assert [command for command in COMMANDS if not any(part in command for part in parts)] == []
    assert len(COMMANDS) > 8


def test_ignite(framework, profbpf, tensorboard):
    gated = framework("ignite")
    trace = run(profbpf("-v", *documented("--active 6", gated.pid)), gated, first=4).trace()

    assert trace.step_numbers == [4, 5, 6, 7, 8, 9]
    assert check_one_batch_each(trace) == "tr tr tr va va va tr tr tr "
    assert trace.path.parent.name == "tb_logs"
    assert tensorboard(trace.path)[0].steps_names == ["4", "5", "6", "7", "8", "9"]


def test_mmengine_by_epoch(framework, profbpf):
    gated = framework("mmengine")
    trace = run(profbpf("-v", *documented("--by-epoch", gated.pid)), gated, first=0).trace()

    assert batches(trace) == [("train", [("train", number)]) for number in range(4, 8)]
    assert trace.path.name == "epoch.json"


def test_mmengine_by_iteration_with_the_table(framework, profbpf):
    gated = framework("mmengine")
    session = run(profbpf("-v", *documented("--to none", gated.pid)), gated, first=0)

    assert session.traces() == []
    assert len(session.table()) == 10
    assert "5 steps: median" in session.out.text


def test_mmcvs_config(framework, profbpf, tmp_path):
    gated = framework("mmengine")
    (tmp_path / "profiler.json").write_text(documented_config())
    session = run(profbpf("-v", *documented("--config", gated.pid)), gated, first=2)
    traces = session.traces()

    assert [len(trace.steps) for trace in traces] == [2, 2]
    assert traces[0].step_numbers == [2, 3]
    assert (
        traces[0].path.parent.name == json.loads(documented_config())["on_trace_ready"]["dir_name"]
    )
    assert traces[0].json["record_shapes"] == 1


def test_lightning_tells_its_phases_apart(framework, profbpf, source):
    gated = framework("lightning", mode="all")
    trace = run(profbpf("-v", *documented("--phase all", gated.pid)), gated, first=0).trace()

    assert check_one_batch_each(trace).startswith("tr tr tr va va va te te te pr pr pr tr tr tr tr")
    for phase in "train", "validation", "test", "predict":
        steps = [step for step in trace.steps if step.args["Phase"] == phase]
        assert [step.args["Phase step"] for step in steps] == list(range(len(steps)))
        together = ("training_step_and_backward", [("training_step", []), ("backward", [])])
        expected = together if phase == "train" else (f"{phase}_step", [])
        assert [hooks(step) for step in steps] == [[expected]] * len(steps)


def test_lightning_waits_for_a_phase(framework, profbpf):
    gated = framework("lightning", mode="all")
    session = run(profbpf("-v", *documented("--phase validation", gated.pid)), gated, first=0)
    assert batches(session.trace()) == [("validation", [("validation", n)]) for n in range(3)]

    for phase in "test", "predict":
        session = profbpf("-v", "--pid", gated.pid, "--phase", phase, "--profile-iters", 2)
        assert check_one_batch_each(run(session, gated, first=0).trace()) == f"{phase[:2]} " * 2


@pytest.mark.parametrize(
    ("name", "settings", "batches_per_step"),
    [
        ("lightning", {"mode": "accumulate"}, 1),
        ("lightning", {"mode": "manual"}, 1),
        ("mmengine", {}, 1),
        ("hugging_face", {"accumulate": 1}, 1),
        ("hugging_face", {"accumulate": 2}, 2),
    ],
)
def test_steps_across_epochs(framework, profbpf, name, settings, batches_per_step):
    gated = framework(name, **settings)
    trace = run(profbpf("-v", "--pid", gated.pid, "--active", 9), gated).trace()

    assert len(trace.steps) == 9
    assert "tr va va va tr" in check_one_batch_each(trace, batches_per_step)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["hugging_face", "lightning", "ignite", "mmengine"])
def test_an_epoch(framework, profbpf, name, workers):
    gated = framework(name, persistent_workers=workers)
    session = profbpf("-v", "--pid", gated.pid, "--profile-iters", 1, "--by-epoch")
    trace = run(session, gated, first=0).trace()
    assert batches(trace) == [("train", [("train", number)]) for number in range(4, 8)]


def test_accelerate_means_its_ranks(profbpf, python, started):
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    job = started(Job([python, "-B", *launcher, TRAINERS / "run.py", "data_parallel"]))
    first, second = profbpf(*documented("{rank}", job.pid), released=True).traces()

    assert {first.path.name, second.path.name} == {"rank0.json", "rank1.json"}
    assert len(labels(first)) == 3
    assert labels(first) == labels(second)
