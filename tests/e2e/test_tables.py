"""Figures that would be wrong if events were taken at their face value."""

import json
import re
from pathlib import Path

import pytest
from made_up import launch, span, step, write
from test_readers import ask_perfetto


def row_of(found, name):
    (row,) = [row for row in found["operators"] if row["name"] == name]
    return row


def text_of(profbpf, *arguments):
    session = profbpf(*arguments)
    assert session.wait() == 0, session.err.text
    return session.out.text + session.err.text


def test_labels_that_overlap_are_each_a_call(report, tmp_path):
    times = [(0, 900), (100, 100)] + [(1000 + 50 * n, 200) for n in range(100)]
    requests = [span("request", *time, "user_annotation") for time in times]
    nested = [span("recursive", 9000 + n, 100 - 2 * n, "user_annotation") for n in range(3)]
    found = report(write(tmp_path / "t.json", requests + nested))

    assert row_of(found, "request")["count"] == 102
    assert row_of(found, "request")["cpu_time_total"] == 1000 + 100 * 200
    assert row_of(found, "recursive")["count"] == 1  # as in torch.profiler's table


def test_coroutines_in_a_trainer(trainer, profbpf, report):
    running = trainer("serving_coroutines", "--pause=0")
    session = profbpf("--pid", running.pid, "--step=label:request", "--active=40")
    trace = session.trace()
    row = row_of(report(trace.path), "request")

    assert len(trace.steps) == 40
    assert "labels of --step overlap" in str(trace.info["warnings"])
    assert row["count"] == sum("Continued" not in s.args for s in trace.named("request")) >= 40
    assert [each["# of Calls"] for each in session.table() if each["Name"] == "request"] == [
        str(row["count"])
    ]


def test_a_kernel_with_its_operators_name_is_counted_once(report, tmp_path):
    events = launch(0, 200, 500, kernel="triton_fused")
    events[0]["name"] = "triton_fused"
    found = report(write(tmp_path / "t.json", events))

    (kernel,) = found["gpu"]["top_kernels"]
    assert (kernel["count"], kernel["self_device_time_total"]) == (1, 500)
    rows = [row for row in found["operators"] if row["name"] == "triton_fused"]
    assert sorted((row["count"], row["cpu_time_total"]) for row in rows) == [(1, 0), (1, 100)]


def test_triton_on_a_real_gpu(report, request):
    directory = request.config.getoption("--gpu-traces") or pytest.skip("no recorded GPU traces")
    found = report(*Path(directory).glob("triton-mi300*"))
    name = "triton_poi_fused__unsafe_view_mul_silu_2"
    rows = [row for row in found["operators"] if row["name"] == name and not row["cpu_time_total"]]
    assert [(row["count"], row["self_device_time_total"]) for row in rows] == [(1, 527.382)]


def half(phase, time, name=None, tid=7):
    return {"ph": phase, "pid": 7, "tid": tid, "ts": time} | (
        {"cat": "cpu_op", "name": name} if name else {}
    )


def test_beginnings_and_ends_are_paired(report, profbpf, tmp_path):
    events = [half("E", 1), half("B", 5, "aten::a"), half("B", 6, "aten::c", tid=8)]
    events += [half("B", 6, "aten::b"), half("E", 8), half("E", 9), half("E", 16, tid=8)]
    path = write(tmp_path / "t.json", [*events, half("B", 20, "aten::never")])
    found = report(path)

    times = {row["name"]: row["self_cpu_time_total"] for row in found["operators"]}
    assert times == {"aten::a": 2, "aten::b": 2, "aten::c": 10}
    assert [line.split(",")[0] for line in found["warnings"]] == ["2 events are left out"]
    assert "2 events are left" in text_of(profbpf, "convert", path, "--to=perfetto", "-o", "p")
    assert ask_perfetto(tmp_path / "p", "select sum(dur) from slice") == [16_000]


def test_what_is_not_read_or_not_there_is_not_measured(report, tmp_path):
    events = launch(0, 200, 50) + launch(300, 0, 0)[:2] + launch(500, 0, 0)[:2]
    events += [span("gemm", 700, 9, "xpu_kernel", device=0), span("all", 0, 900, "Trace")]
    limits = "\n".join(report(write(tmp_path / "t.json", events))["not_measured"])

    assert re.search(r"^1 events of kinds that profbpf does not read: xpu_kernel$", limits, re.M)
    assert "2 launches that have no kernel" in limits
    assert "kernel" not in str(report(write(tmp_path / "u.json", events[:3]))["not_measured"])


@pytest.mark.parametrize(("devices", "rate"), [([], "10.000G"), ([{"id": 0}], "--")], ids=str)
def test_host_time_gives_no_rate_where_there_is_a_gpu(profbpf, tmp_path, devices, rate):
    inputs = {"Input Dims": [[100, 100], [100, 100]], "Input type": ["float", "float"]}
    write(tmp_path / "t.json", [span("aten::mm", 0, 200, **inputs)], deviceProperties=devices)
    text = text_of(profbpf, "report", "t.json", "--with-flops")
    assert re.search(r"aten::mm .*", text)[0].split()[-1] == rate


def test_nor_does_a_capture_that_leaves_the_gpu_out(gpu_trainer, trainer, capture, profbpf):
    for gated, has_rate in (gpu_trainer(), False), (trainer("plain", "--gated"), True):
        session = capture(gated, "--activities=cpu", "--with-flops", "--row-limit=-1")
        path = session.trace().path
        for text in session.out.text, text_of(profbpf, "report", path, "--row-limit=-1"):
            assert (re.search(r"aten::addmm .*", text)[0].split()[-1] != "--") == has_rate


@pytest.mark.parametrize(
    ("durations", "stated", "shown"),
    [
        ([10_400, 10_500, 10_600], 5.0, "+5.0%"),
        ([2_000, 480_000, 490_000], 4737.0, None),
        ([480_000, 480_000, 480_000], 4737.0, None),  # far more than its few spans can cost
        ([3_600, 3_600, 3_600], -64.0, None),
        ([2_000, 10_500, 30_000], 5.0, None),
    ],
)
def test_an_overhead_that_cannot_be_right_is_not_shown(profbpf, tmp_path, durations, stated, shown):
    events = [step(n, sum(durations[:n]), duration) for n, duration in enumerate(durations)]
    write(tmp_path / "t.json", events, profbpf={"overhead_percent": stated, "unrecorded_steps": 3})
    text = text_of(profbpf, "report", "t.json")

    assert re.findall(r"Overhead while recording: (\S+),", text) == ([shown] if shown else [])
    assert ("overhead: the steps are too uneven" in text) == (not shown)


def test_uneven_steps_in_a_capture_give_no_overhead(trainer, profbpf):
    session = profbpf("--pid", trainer("uneven_training", "--pause=0").pid)
    trace = session.trace()

    assert trace.info["overhead_percent"] is None
    assert "Overhead" not in session.out.text
    assert text_of(profbpf, "report", trace.path).count("too uneven") == 1


def write_ranks(directory, ahead_us, numbered):
    """Steps of 24 ms on two hosts. The second was attached to three steps later."""
    for rank, first in enumerate([0, 3]):
        events = []
        for n in range(6):
            begin = 10**6 + (first + n) * 24_000 + ahead_us * rank
            number = {"Collective number": 500 + first + n} if numbered else {}
            late = 4000 * rank
            collective = span("gloo:all_reduce", begin + late, 9000 - late, tid=8, **number)
            events += [step(n, begin, 24_000), collective]
        top = {"distributedInfo": {"rank": rank}, "profbpf": {}, "host_name": f"node{rank}"}
        write(directory / f"{rank}.json", events, **top)


@pytest.mark.parametrize("ahead_us", [40, 50_000, -3_000_000 // 4])
def test_merge_matches_collectives_by_number(profbpf, report, tmp_path, ahead_us):
    write_ranks(tmp_path, ahead_us, numbered=True)
    said = text_of(profbpf, "merge", "0.json", "1.json", "-o", "all.json")

    assert f"{ahead_us / 1000:+.3f} ms from rank 0's, by 3 collectives" in said
    assert "rank 1 arrives last" in report("0.json", "1.json")["findings"][0]["text"]


def test_merge_gives_no_offset_without_numbers(profbpf, tmp_path):
    write_ranks(tmp_path, 50_000, numbered=False)
    said = text_of(profbpf, "merge", "0.json", "1.json", "-o", "all.json")
    merged = json.loads((tmp_path / "all.json").read_text())["profbpf"]["merged"]

    assert "the offset of its clock is not known" in said
    assert "ms from" not in said
    assert [rank["clock_offset_us"] for rank in merged] == [0, None]

    for path in tmp_path / "0.json", tmp_path / "1.json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"host_name": "node7"}))
    assert "on one host" in text_of(profbpf, "merge", "0.json", "1.json", "-o", "all.json")


def test_an_end_is_paired_by_its_name(report, tmp_path):
    events = [half("B", 0, "aten::a"), half("B", 2, "aten::lost"), half("B", 5, "aten::b")]
    found = report(write(tmp_path / "t.json", [*events, half("E", 9, "aten::a"), half("E", 20)]))

    totals = {row["name"]: row["cpu_time_total"] for row in found["operators"]}
    assert totals == {"aten::a": 9, "aten::b": 15}
    assert found["warnings"][0].startswith("1 events are left out")


def test_missing_kernels_give_no_rate_and_no_idle_time(profbpf, tmp_path):
    inputs = {"Input Dims": [[100, 100], [100, 100]], "Input type": ["float", "float"]}
    events = [step(1, 0, 20_000)]
    for number in range(20):
        operator, call, kernel = launch(1000 * number, 1000 * number + 60, 200)
        operator["args"] |= inputs
        memset, filling = launch(1000 * number + 10, 1000 * number + 55, 1)[1:]
        memset["name"], filling["cat"] = "cudaMemsetAsync", "gpu_memset"
        events += [operator, call, memset, filling] + [kernel] * (number % 2)
    write(tmp_path / "t.json", events)
    text = text_of(profbpf, "report", "t.json", "--with-flops")

    assert re.search(r"aten::mm .*", text)[0].split()[-1] == "9.950G"
    assert "GPU idle" not in text
    assert "too many kernels are missing" in text


def test_ranks_that_share_no_collective_are_not_compared(report, tmp_path):
    write_ranks(tmp_path, 0, numbered=True)
    later = tmp_path / "1.json"
    later.write_text(later.read_text().replace('number": 5', 'number": 9'))
    found = report("0.json", "1.json")

    assert "arrives last" not in str(found["findings"])
    assert "which rank is late" in str(found["not_measured"])
