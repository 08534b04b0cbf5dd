"""A launcher's pid means its ranks, which are recorded over the same steps."""

import json

import private_network
import pytest
from jobs import Job, labels, torchrun

pytestmark = pytest.mark.long


def by_rank_and_cycle(traces):
    return sorted(traces, key=lambda t: (t.json["distributedInfo"]["rank"], t.step_numbers))


@pytest.mark.matrix
def test_ranks_hold_the_same_steps_and_collectives(profbpf, python, started, source, tmp_path):
    job = started(Job(torchrun(python)))
    shapes = ["--record-shapes"] if source == "agent" else []
    options = ["--wait", 20, "--active", 4, "--repeat", 2, "-o", "run", *shapes]
    traces = by_rank_and_cycle(profbpf("--pid", job.pid, *options, released=True).traces())

    assert [trace.json["distributedInfo"] for trace in traces] == [
        {"rank": rank, "world_size": 2, "backend": "gloo"} for rank in (0, 0, 1, 1)
    ]
    for first, second in zip(traces[:2], traces[2:]):
        assert first.step_numbers == second.step_numbers
        assert labels(first) == labels(second)
        assert [len(step) for step in labels(first)] == [1] * 4
    for trace in traces:
        assert "numbered differently" not in str(trace.info["warnings"])
        sizes = [
            (s.args["Input Dims"], s.args["Input type"]) for s in trace.named("gloo:all_reduce")
        ]
        assert sizes == [([[5]], ["float"])] * 4

    view = distributed_view(traces[0].path, traces[2].path, directory=tmp_path)
    for table in view.comm_ops["data"].values():
        assert [row[:3] for row in table["rows"]] == [["gloo:all_reduce", 4, 4 * 5 * 4]]
    assert len(view.comm_ops["data"]) == 2
    assert len(view.steps_to_wait["data"]) == 1 + 4


@pytest.mark.parametrize("inject", ["auto", "never"])
def test_nccls_collectives_fill_the_distributed_view(gpu_trainer, capture, tmp_path, inject):
    label = {"collective_label": "nccl:all_reduce"} if inject == "auto" else {}
    gated = gpu_trainer(env={"RANK": "1", "WORLD_SIZE": "8"}, **label)
    trace = capture(gated, "--inject", inject).trace()

    assert trace.json["distributedInfo"] == {"rank": 1, "world_size": 8, "backend": "nccl"}
    (table,) = distributed_view(trace.path, directory=tmp_path).comm_ops["data"].values()
    assert [row[:3] for row in table["rows"]] == [["nccl:all_reduce", 3, 3 * 4000]]


def distributed_view(*paths, directory):
    from torch_tb_profiler.profiler.data import DistributedRunProfileData, RunProfileData
    from torch_tb_profiler.profiler.loader import RunLoader

    ranks = [RunProfileData.parse(path.name, None, str(path), str(directory)) for path in paths]
    loader = RunLoader("run", str(directory), None)
    return loader._process_distributed_profiles(list(map(DistributedRunProfileData, ranks)), None)


def test_ranks_that_accumulate_without_meeting_keep_in_step(profbpf, python, started):
    shell = ["sh", "-c", '"$@"; true', "-"]
    job = started(Job([*shell, *torchrun(python, "--set=accumulate=3")]))
    first, second = profbpf(
        "--pid", job.pid, "--profile-iters", 6, "--name", "{rank}.json"
    ).traces()

    assert {first.path.name, second.path.name} == {"0.json", "1.json"}
    assert "numbered differently" not in str(first.info["warnings"])
    assert first.step_numbers == second.step_numbers
    assert labels(first) == labels(second)
    assert len(first.named("gloo:all_reduce")) == len(second.named("gloo:all_reduce")) == 2

    refused = profbpf("--pid", job.pid, "--json-trace-path", "one.json")
    assert refused.wait() == 1
    assert "use -o DIR" in refused.err.text
    alone = profbpf("--pid", job.pid, "--ranks", 1, "--json-trace-path", "one.json").trace()
    assert alone.json["distributedInfo"]["rank"] == 1


def test_ranks_that_step_by_a_function_keep_in_step(profbpf, python, started):
    job = started(Job(torchrun(python)))
    first, second = profbpf("--pid", job.pid, "--step", "function:Job.forward").traces()

    assert first.step_numbers == second.step_numbers
    assert labels(first) == labels(second)


def test_a_launched_job(profbpf, python):
    command = torchrun(python, "--steps=150")
    session = profbpf("record", "--", *private_network.PREFIX, *command, released=True)
    first, second = session.traces()

    assert len(labels(first)) == 3
    assert labels(first) == labels(second)


def test_ranks_are_compared_whatever_becomes_of_the_files(profbpf, python, started):
    job = started(Job(torchrun(python, "--set=lag=0.05")))
    for options in ["--to=none"], ["--to=html"], ["--on-trace-ready=rm"]:
        session = profbpf("--pid", job.pid, *options, released=bool(options == ["--to=html"]))
        assert session.wait() == 0, session.err.text
        assert "rank 1 arrives last" in session.out.text.partition("Across the ranks:")[2]


@pytest.mark.matrix
def test_merge_finds_a_clock_that_is_steps_ahead(profbpf, python, started, source, ask_torch):
    job = started(Job(torchrun(python)))
    options = "--pid", job.pid, "--active=8", "--name", "{rank}.json"
    first, second = by_rank_and_cycle(profbpf(*options, released=True).traces())
    numbers = [
        {span.args.get("Collective number") for span in trace.named("gloo:all_reduce")} - {None}
        for trace in (first, second)
    ]
    if not numbers[0] and ask_torch("version") < [2, 2]:
        pytest.skip("this torch does not number its collectives")
    assert len(numbers[0] & numbers[1]) >= 7

    second.json["baseTimeNanoseconds"] += 500_000_000
    second.path.write_text(json.dumps(second.json | {"host_name": "another"}))
    merging = profbpf("merge", "0.json", "1.json", "-o", "all.json")
    assert merging.wait() == 0, merging.err.text
    assert float(merging.out.find(r"is (\S+) ms from")[1]) == pytest.approx(500, abs=10)
