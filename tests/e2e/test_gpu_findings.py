"""The GPU's figures and findings, on made-up traces and on real ones."""

import re
from pathlib import Path

import pytest
from made_up import launch, span, step, write

STEP = 20_000
NODE = "autograd::engine::evaluate_function: MmBackward0"


def steps(body):
    """Five steps, whose work is given by the time at which each begins."""
    return [e for n in range(5) for e in [step(n, n * STEP, STEP), *body(n * STEP)]]


def fetch(begin, duration):
    return span("enumerate(DataLoader)#_Iter.__next__", begin, duration, "user_annotation")


def kinds(found):
    return [(finding["kind"], finding["cost_us_per_step"]) for finding in found["findings"]]


def test_a_leak_is_told_from_blocks_that_another_thread_frees(report, tmp_path):
    def block(time, tid, address, size):
        args = {"Addr": address, "Bytes": size, "Device Type": 1, "Total Allocated": 0}
        return {"ph": "i", "name": "[memory]", "pid": 7, "tid": tid, "ts": time, "args": args}

    def body(t):
        kept = [span("aten::clone", t + 100, 100), block(t + 150, 7, t + 1, 1 << 20)]
        gradient = [span("aten::mm", t + 300, 100, tid=8), block(t + 350, 8, t + 2, 1 << 24)]
        return [*kept, *gradient, block(t + 500, 7, t + 2, -(1 << 24))]

    found = report(write(tmp_path / "t.json", steps(body)))
    (leak,) = (one for one in found["findings"] if one["kind"] == "memory_growth")
    assert (leak["bytes_per_step"], leak["line"]) == (1 << 20, "aten::clone")


def test_a_busy_gpu_hides_the_hosts_waiting(report, tmp_path):
    events = steps(lambda t: [fetch(t, 8000), *launch(t + 8000, t + 9000, STEP)])
    found = report(write(tmp_path / "t.json", events))

    assert found["gpu"]["idle_us"] == 0
    assert kinds(found) == []  # the first fetch is a twelfth of the steps


def test_an_idle_gpu_waits_for_data(report, tmp_path):
    events = steps(lambda t: [fetch(t, 8000), *launch(t + 8000, t + 8100, 11_900)])
    found = report(write(tmp_path / "t.json", events))

    assert kinds(found) == [("data_wait", 8000)]
    assert found["gpu"]["idle_by_cause_us"] == {"data": 4 * 8000, "host": 4 * 100, "sync": 0}


def test_sync(report, tmp_path):
    def body(t):
        line = {"Call stack": "/lib/python3/site-packages/x.py(1): f;/home/train.py(61): log"}
        wait = span("cudaStreamSynchronize", t + 210, 14_000, "cuda_runtime")
        item = span("aten::item", t + 200, 14_020, **line)
        return [*launch(t, t + 100, 14_100), item, wait]

    found = report(write(tmp_path / "t.json", steps(body)))
    assert kinds(found) == [("sync", pytest.approx(5900 * 4 / 5))]
    assert found["findings"][0]["line"] == "train.py:61 log"
    assert found["gpu"]["idle_by_cause_us"]["sync"] == 4 * 5900


def launches(t):
    return [e for at in range(t, t + STEP, 100) for e in launch(at, at + 60, 10)]


def test_launch_bound(report, tmp_path):
    found = report(write(tmp_path / "t.json", steps(launches)))
    assert kinds(found) == [("launch_bound", pytest.approx(0.9 * STEP, rel=0.01))]
    assert found["findings"][0]["line"] == "aten::mm"
    assert found["gpu"]["top_kernels"][0]["name"] == "gemm"


@pytest.mark.long
def test_inductors_files_are_not_the_users_lines(trainer, record, report, tmp_path):
    gated = trainer("compiled", "--gated")
    gated.step()
    stacks = [span.args.get("Call stack", "") for span in record(gated, "--all").trace().spans]
    stack = next(stack for stack in stacks if "/inductor-" in stack)
    events = steps(launches)
    for event in events:
        if event["name"] == "aten::mm":
            event["args"]["Call stack"] = stack

    assert report(write(tmp_path / "t.json", events))["findings"][0]["line"].startswith("loops.py:")


def test_the_probes_cost_is_not_blamed_on_the_trainer(report, tmp_path):
    """The same operators and kernels, in steps that took a tenth as long unrecorded."""

    def body(t):
        return [*launches(t), *(span("aten::t", at + 1, 1) for at in range(t, t + STEP, 10))]

    events = [e for e in steps(body) if e["name"] != "aten::t" or e["ts"] % 100 != 51]
    block = {"operator_source": "probe", "overhead_percent": 900}
    assert kinds(report(write(tmp_path / "t.json", events)))[0][0] == "launch_bound"
    assert kinds(report(write(tmp_path / "t.json", events, profbpf=block))) == []


def test_collectives_beside_compute(report, tmp_path):
    def body(t):
        return launch(t, t, 14_000) + launch(
            t + 100, t + 12_000, 8000, "ncclDevKernel_AllReduce", 9
        )

    found = report(write(tmp_path / "t.json", steps(body)))
    assert found["gpu"]["communication_us"] == 5 * 8000
    assert found["gpu"]["communication_overlap_us"] == 5 * 2000
    assert kinds(found) == [("straggler", 6000)]


@pytest.mark.parametrize(("with_kernel", "rate"), [(True, "2.000T"), (False, "--")])
def test_flops_are_not_divided_by_the_time_of_a_launch(profbpf, tmp_path, with_kernel, rate):
    operator, call, kernel = launch(0, 200, 1000)
    operator["args"] = {"Input Dims": [[1000, 1000]] * 2, "Input type": ["float"] * 2}
    trace = write(tmp_path / "t.json", [operator, call, *[kernel] * with_kernel])
    session = profbpf("report", trace, "--with-flops")

    assert session.wait() == 0
    assert [row["FLOP/s"] for row in session.table() if row["Name"] == "aten::mm"] == [rate]


def test_autograds_thread_is_not_the_loop_of_a_trace_without_steps(report, tmp_path):
    backward = [
        span(NODE, 1000, 3000, tid=8),
        *(span("aten::mm", t, 5, tid=8) for t in (1000, 2000)),
    ]
    found = report(write(tmp_path / "t.json", [span("aten::mm", 0, 900), *backward]))
    assert (found["breakdown_us"]["forward"], found["breakdown_us"]["backward"]) == (900, 3000)


def item(begin, end, tid=7):
    wait = span("cudaStreamSynchronize", begin + 5, end - begin - 5, "cuda_runtime", tid)
    return [span("aten::item", begin, end - begin, tid=tid), wait]


@pytest.mark.parametrize("tid", [7, 8], ids=["in the loop", "on autograd's thread"])
def test_small_kernels_after_a_wait_do_not_hide_it(report, tmp_path, tid):
    def body(t):
        small = [e for at in range(t + 14_100, t + STEP, 100) for e in launch(at, at + 60, 5)]
        node = [span(NODE, t + 150, 13_900, tid=8)] if tid == 8 else []
        return [*launch(t, t + 60, 13_940), *node, *item(t + 200, t + 14_005, tid), *small]

    found = report(write(tmp_path / "t.json", steps(body)))
    assert kinds(found) == [("sync", pytest.approx(5750, rel=0.02))]
    assert found["findings"][0]["line"] == "aten::item"


def test_gaps_between_queued_kernels_are_not_put_down_to_a_wait(report, tmp_path):
    def body(t):
        queued = [e for n in range(19) for e in launch(t + 100 * n, t + 60 + 1000 * n, 800)]
        return [*queued, *item(t + 2000, t + 18_900)]

    found = report(write(tmp_path / "t.json", steps(body)))
    assert found["gpu"]["idle_by_cause_us"]["sync"] == 4 * 1200


@pytest.mark.parametrize(
    ("state", "kind"),
    [
        ("garbage collection", "gc"),
        ("blocked on the GIL", "gil"),
        ("throttled by its cgroup", "cpu_throttled"),
    ],
)
def test_losses_on_autograds_thread(report, tmp_path, state, kind):
    def body(t):
        return [
            *launch(t, t + 60, 10_000),
            span("autograd::backward", t + 10_000, 9990),
            span("blocked on a lock or a queue", t + 10_000, 9990, "thread_state", Thread=7),
            span(NODE, t + 10_010, 9970, tid=8),
            span(state, t + 10_100, 9000, "thread_state", Thread=8),
        ]

    found = report(write(tmp_path / "t.json", steps(body), profbpf={"loop_thread": 7}))
    assert kinds(found) == [(kind, 9000)]


def test_the_launch_bound_line_is_where_the_gpu_idles(report, tmp_path):
    def body(t):
        busy = [e for at in range(t, t + 10_000, 100) for e in launch(at, at + 60, 100)]
        return [*busy, span("my::nms", t + 10_000, 9900)]

    (found,) = report(write(tmp_path / "t.json", steps(body)))["findings"]
    assert (found["kind"], found["line"]) == ("launch_bound", "my::nms")


def test_several_gpus_are_not_passed_off_as_one(report, tmp_path):
    first, second = launch(0, 60, 500), launch(100, 560, 500)
    assert "each GPU's" not in str(report(write(tmp_path / "t.json", first + second)))
    second[-1]["args"]["device"] = 1
    assert "each GPU's" in str(report(write(tmp_path / "t.json", first + second))["not_measured"])


def two_ranks(directory, computing, behind=0):
    """Each computes for `computing(rank, step)`, and reduces until the step is all but over."""
    directory.mkdir()
    for rank in range(2):

        def body(t, rank=rank):
            start, busy = t + behind + 200, computing(rank, t // STEP)
            reduce = launch(t + 100, start + busy, 19_900 - busy, "ncclDevKernel_AllReduce", 9)
            return [fetch(t, 1 + rank), *launch(t + 2, start, busy), *reduce]

        write(
            directory / f"{rank}.json", steps(body), distributedInfo={"rank": rank, "world_size": 2}
        )
    return directory


@pytest.mark.parametrize(
    ("computing", "first", "second"),
    [
        (lambda rank, n: 19_000 if rank else 11_000, "its GPU computes 8.0 ms longer$", None),
        (lambda rank, n: 19_000 if rank == n % 2 else 9000, "taking turns", "taking turns"),
        (
            lambda rank, n: 10_000 if rank else 7000,
            "1 arrives last.*transfer",
            "ms are the transfer",
        ),
        (lambda rank, n: 10_000, "none of these 2", "none of these 2"),
    ],
    ids=["a slow GPU", "uneven batches", "a slow rank and network", "a slow network"],
)
def test_what_ranks_wait_for(report, tmp_path, computing, first, second):
    ranks = report(two_ranks(tmp_path / "run", computing))["ranks"]
    for rank, expected in zip(ranks, (first, second)):
        texts = [finding["text"] for finding in rank["findings"]]
        assert len(texts) == bool(expected)
        assert all(re.search(expected, text) for text in texts)


def test_collectives_belong_to_the_step_that_launched_them(profbpf, tmp_path):
    """The GPUs are behind, so that one rank's begins in that step, and the other's in the next."""
    ranks = two_ranks(tmp_path / "run", lambda rank, _: 18_000 if rank else 10_000, behind=6000)
    session = profbpf("merge", ranks, "-o", "all.json")
    assert session.wait() == 0
    assert "+0.000 ms from rank 0's, by 5 collectives" in session.out.text


@pytest.mark.parametrize(
    ("name", "span_us", "busy_us", "first"),
    [
        ("recsys-2rank/rank-0", 1222847, 547656, "launch_bound"),
        ("recsys-2rank/rank-1", 1231186, 580050, "launch_bound"),
        ("ddp-resnet-a100", 660551.005, 157500.014, "launch_bound"),
        ("alexnet-sync-a100", 12920244, 66141, None),
        ("bert-h100", 3907.825, 309.437, "launch_bound"),
        ("vllm-eager-b200", 84487.178, 11596.482, "launch_bound"),
        ("vllm-graph-rocm", 10743.181, 10717.708, None),
    ],
)
def test_real_traces(report, request, name, span_us, busy_us, first):
    root = request.config.getoption("--gpu-traces") or pytest.skip("no GPU_TRACES: docs/testing.md")
    found = report(Path(root).resolve() / f"{name}.json.gz")

    assert (found["gpu"]["span_us"], found["gpu"]["busy_us"]) == (span_us, busy_us)
    assert sum(found["gpu"]["idle_by_cause_us"].values()) == pytest.approx(span_us - busy_us)
    assert (found["gpu"]["communication_us"] > 2000) == name.startswith(
        ("recsys", "ddp", "vllm-eager")
    )
    assert next((kind for kind, _ in kinds(found)), None) == first
