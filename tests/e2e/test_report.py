"""report, diff, merge and convert, on our traces and on torch.profiler's."""

import csv
import gzip
import io
import json

import pytest
from made_up import launch, span, step, write
from test_readers import PROBLEMS, ask_perfetto
from traces import Trace


@pytest.fixture
def run(profbpf):
    def finish(*arguments, status=0):
        session = profbpf(*arguments)
        assert session.wait() == status, session.err.text
        return session

    return finish


@pytest.fixture
def torchs(trainer, tmp_path):
    """torch.profiler's trace of a model, and its own table."""
    gated = trainer("cnn", "--gated", "--oracle", tmp_path / "torch.json", "--all")
    for _ in range(3):
        gated.step()
    gated.finish()
    return Trace(tmp_path / "torch.json", ours=False)


@pytest.mark.matrix
def test_torchs_trace_gives_torchs_table(torchs, report):
    theirs = json.loads(torchs.path.with_suffix(".json.table").read_text())
    found = report(torchs.path)
    ours = {row["name"]: row for row in found["operators"]}

    assert set(ours) == set(theirs)
    for name, (count, own, total, flops) in theirs.items():
        row = ours[name]
        if torchs.has_nanoseconds and name != "[memory]":
            assert row["count"] == count, name
            assert row["self_cpu_time_total"] == pytest.approx(own, abs=0.01 * count), name
            assert row["cpu_time_total"] == pytest.approx(total, abs=0.01 * count), name
        assert not flops or row["flops"] == flops, name
    assert [each["phase"] for each in found["steps"]] == ["train"] * 3
    for each in found["steps"]:
        assert all(each["breakdown_us"][part] > 0 for part in ("forward", "backward", "optimizer"))
        assert sum(each["breakdown_us"].values()) == pytest.approx(each["duration_us"])


@pytest.mark.parametrize(("engine", "passes"), [(7, 1), (7, 2), (8, 1)])
def test_a_quick_forward_pass_is_not_taken_for_a_pause_in_backward(
    report, tmp_path, engine, passes
):
    node, length = "autograd::engine::evaluate_function: MmBackward0", 300 * passes
    events = [step(number, number * length, length) for number in range(3)]
    for begin in range(0, 3 * length, 300):
        events += [span("aten::mm", begin + 10, 100), span(node, begin + 120, 150, tid=engine)]

    parts = [each["breakdown_us"] for each in report(write(tmp_path / "t.json", events))["steps"]]
    assert [(one["forward"], one["backward"]) for one in parts] == [
        (100 * passes, 150 * passes)
    ] * 3


@pytest.mark.agent
@pytest.mark.parametrize("options", [[], ["--group-by-input-shape"], ["--group-by-stack-n=2"]])
def test_our_trace_gives_the_table_of_its_capture(trainer, record, run, options):
    options = [*options, "--with-flops", "--row-limit=-1"]
    live = record(trainer("cnn", "--gated"), "--all", *options)
    saved = run("report", live.trace().path, *options)

    def table(session):
        return sorted(tuple(row.values()) for row in session.table())

    assert table(saved) == table(live)
    assert saved.out.text.split("Step = ")[1].count("\n") > 8


EVENTS = [step(1, 1000, 900), *launch(1100, 1300, 200), span("aten::relu", 1500, 50)]
OLD_NAMES = {"cpu_op": "Operator", "user_annotation": "Operator"}
OLD_NAMES |= {"cuda_runtime": "Runtime", "kernel": "Kernel"}
OLD_EVENTS = [
    event | {"cat": OLD_NAMES[event["cat"]], "tid": str(event["tid"])} for event in EVENTS
]
WHOLE = json.dumps({"traceEvents": EVENTS}, indent=1)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(json.dumps(EVENTS).encode(), id="bare"),
        pytest.param(json.dumps(EVENTS[::-1]).encode(), id="reversed"),
        pytest.param(json.dumps({"traceEvents": OLD_EVENTS}).encode(), id="old"),
        pytest.param(gzip.compress(WHOLE.encode()), id="gzip"),
        pytest.param(WHOLE.replace("\n", "\r\n").encode("utf-8-sig"), id="windows"),
        pytest.param(WHOLE.replace("1500", "1.5e3").encode(), id="exponent"),
    ],
)
def test_forms_of_one_trace(report, tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    expected = report(write(tmp_path / "plain.json", EVENTS))

    assert report(tmp_path / "other") == expected
    assert {row["name"]: row["device_time_total"] for row in expected["operators"]}[
        "aten::mm"
    ] == 200


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_truncated_file_gives_what_is_there(run, report, tmp_path, pack):
    whole = pack(json.dumps([span("aten::mm", 10 * n, 5, n=n * n) for n in range(90_000)]).encode())
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])

    assert "truncated" in run("convert", "cut", "--to=chrome", "-o", "mended.json").err.text
    kept = len(json.loads((tmp_path / "mended.json").read_text())["traceEvents"])
    assert 40_000 < kept < 50_000
    for name in "cut", "mended.json":
        found = report(name)
        assert found["operators"][0]["count"] == kept
        assert "truncated" in found["warnings"][0]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (b"step,loss\n1,0.5\n", "no JSON"),
        (b"\x1f\x8b\x08\x00" + b"\xff" * 50, "cannot read"),
        (b'{"active": 3}', "no traceEvents"),
        (b"[1, 2, 3]", "no events"),
        (b'{"traceEvents": []}', "no events"),
        (b'{"traceEvents": [{"ph": "X", "ca', "truncated before its first event"),
        (b'[{"ph": "X", "cat": "v8", "name": "a", "ts": 1, "dur": 1}]', "not of PyTorch"),
        (b'[{"ph": "X"}, {"ph" "X"}]', "not valid JSON, after byte 12"),
        pytest.param(WHOLE.encode() * 2, "not valid JSON", id="twice"),
        pytest.param(b'{"a": "' + b"x" * (18 << 20), "over 16 MB", id="endless"),
    ],
)
def test_other_files_are_refused(run, tmp_path, content, said):
    (tmp_path / "bad").write_bytes(content)
    (tmp_path / "out").write_text("kept")
    for command in ["report"], ["merge"], ["convert", "--to=folded"], ["diff", "bad"]:
        session = run(*command, "bad", "-o", "out", status=1)
        assert said in session.err.text
        assert len(session.err.lines) == 1
    assert (tmp_path / "out").read_text() == "kept"


@pytest.mark.parametrize(
    "arguments",
    ["report", "diff a", "diff a b --format csv", "merge a", "convert a -o b", "dump"],
)
def test_usage(run, arguments):
    assert f"usage: profbpf {arguments.split()[0]}" in run(*arguments.split(), status=2).err.text


def test_an_input_is_not_overwritten(run, tmp_path):
    before = write(tmp_path / "t.json", EVENTS).read_text()
    run("convert", "t.json", "--to=folded", "-o", "./t.json", status=1)
    assert (tmp_path / "t.json").read_text() == before


@pytest.mark.parametrize("command", [["report"], ["merge"], ["diff", "run"]], ids=lambda c: c[0])
def test_results_can_lie_beside_their_traces_but_replace_none(run, tmp_path, command):
    (tmp_path / "run").mkdir()
    trace = write(tmp_path / "run/t.json", EVENTS).read_text()
    options = [*command, "run", *([] if command == ["merge"] else ["--format=json"])]
    run(*options, "-o", "run/result.json")
    first = (tmp_path / "run/result.json").read_text()

    assert "going on with the other files" in run(*options, "-o", "run/result.json").err.text
    assert (tmp_path / "run/result.json").read_text() == first
    assert "one of the traces" in run(*options, "-o", "run/t.json", status=1).err.text
    assert (tmp_path / "run/t.json").read_text() == trace
    (tmp_path / "run/t.json").unlink()
    assert "holds no trace" in run(*options, "-o", "out", status=1).err.text


def test_processes_without_a_rank_are_not_dropped_in_silence(run, tmp_path):
    for pid in 7, 8:
        write(tmp_path / f"{pid}.json", [span("aten::mm", 0, 5, pid=pid)])
    assert "several processes with no rank" in run("report", ".").err.text
    assert (
        len(json.loads(run("report", "7.json", "8.json", "--format=json").out.text)["ranks"]) == 2
    )


def test_names_stay_text_in_csv(run, tmp_path):
    names = ["=cmd|' /C calc'!A0", ' @SUM(1,"2")', "a\nb", "-1+2"]
    write(tmp_path / "t.json", [span(name, 10 * n, 5) for n, name in enumerate(names)])
    rows = list(csv.DictReader(io.StringIO(run("report", "t.json", "--format=csv").out.text)))

    assert [row["name"] for row in rows] == [f"'{names[0]}", f"'{names[1]}", "a\\nb", "'-1+2"]
    assert {row["cpu_time_total"] for row in rows} == {"5.000"}


def test_diff_ranks_what_changed(run, tmp_path):
    def trace(name, steps, slower):
        events = []
        for t in range(0, steps * 10_000, 10_000):
            events += [step(t // 10_000, t, 5000 + slower), *launch(t, t + 100, 300 + 2 * slower)]
            events += [span("nn.Module: Linear_0", t + 200, 1000 + slower, "python_function")]
            events += [span("aten::addmm", t + 200, 900 + slower), span("aten::relu", t + 4000, 10)]
        return write(tmp_path / name, events)

    files = trace("before.json", 2, 0), trace("after.json", 5, 2000)
    found = json.loads(run("diff", *files, "--format=json").out.text)
    tops = [found[key][0] for key in ("modules", "operators", "kernels")]

    assert found["step"] == {"before_us": 5000, "after_us": 7000}
    assert [(top["name"], top["change_us"]) for top in tops] == [
        ("nn.Module: Linear_0", 2000),
        ("aten::addmm", 2000),
        ("gemm", 4000),
    ]
    assert sum(phase["change_us"] for phase in found["phases"]) == 2000
    assert "+2.000       0.900       2.900    +222%  aten::addmm" in run("diff", *files).out.text


def test_diff_says_what_its_traces_could_not_see(run, tmp_path):
    write(tmp_path / "a.json", EVENTS, profbpf={"not_measured": ["both", "\x1b[2Jfirst"]})
    write(tmp_path / "b.json", EVENTS, profbpf={"not_measured": ["second", "both"]})
    session = run("diff", "a.json", "b.json")
    limits = [line for line in session.out.text.splitlines() if line.startswith("Not measured")]

    assert limits[::2] == ["Not measured: both", "Not measured after: second"]
    assert limits[1].startswith("Not measured before: ")
    assert "\x1b" not in limits[1]
    assert "recorded differently" not in session.err.text
    found = json.loads(run("diff", "a.json", "b.json", "--format=json").out.text)
    assert found["not_measured"] == {
        "before": ["both", "\x1b[2Jfirst"],
        "after": ["second", "both"],
    }


@pytest.mark.agent
def test_diff_warns_of_traces_that_were_recorded_differently(trainer, record, run, torchs, source):
    gated, ours = trainer("cnn", "--gated"), {"probe": "probes", "agent": "the agent"}[source]
    plain = record(gated).trace().path
    shaped = record(gated, "--record-shapes", "-o", "shaped").trace().path
    stacked = record(gated, "--with-stack", "-o", "stacked").trace().path

    assert f"(before: {ours}; after: {ours}, with shapes)" in run("diff", plain, shaped).err.text
    assert (
        f"torch.profiler, with shapes, with memory; after: {ours}, with Python's calls)"
        in run("diff", torchs.path, stacked).err.text
    )
    assert "recorded differently" not in run("diff", shaped, shaped).err.text


def test_options_that_need_what_a_trace_lacks_say_so(trainer, record, run):
    gated = trainer("cnn", "--gated")
    plain, full = record(gated).trace().path, record(gated, "--all", "-o", "all").trace().path

    for option, remedy in [
        ("--with-flops", "--record-shapes"),
        ("--group-by-input-shape", "--record-shapes"),
        ("--sort-by=cpu_memory_usage", "--profile-memory"),
        ("--group-by-stack-n=2", "--with-stack"),
    ]:
        session = run("report", plain, option)
        assert session.err.text.count("record with") == 1
        assert f"record with {remedy}" in session.err.text
        assert "FLOPs counted" not in session.out.text
        assert "record with" not in run("report", full, option).err.text
    assert "FLOPs counted" in run("report", full, "--with-flops").out.text


def test_the_size_of_a_collective_is_not_taken_for_shapes(run, tmp_path):
    write(tmp_path / "t.json", [*EVENTS, span("gloo:all_reduce", 1600, 9, **{"Input Dims": [[4]]})])
    assert "has no shapes" in run("report", "t.json", "--with-flops").err.text


def test_text_in_a_file_of_another_format_is_pointed_out(run, tmp_path):
    write(tmp_path / "t.json", EVENTS)
    assert "did you mean --format html?" in run("report", "t.json", "-o", "r.html").err.text
    assert "--format json?" in run("diff", "t.json", "t.json", "-o", "d.json").err.text
    for options in ["-o", "r.txt"], ["-o", "r.html", "--format=text"]:
        assert "did you mean" not in run("report", "t.json", *options).err.text


def test_diff_leaves_out_other_phases_and_earlier_kernels(run, tmp_path):
    events = [e for n in range(3) for e in [step(n, 1000 * n, 1000), *launch(1000 * n, 5000, 500)]]
    validation = span("validation step #0", 3000, 1000, "user_annotation", Phase="validation")
    extra = [validation, *launch(3000, 7000, 500), launch(0, 10, 900)[-1]]
    for name, more in ("a.json", []), ("b.json", extra):
        (tmp_path / name).write_text(json.dumps({"profbpf": {}, "traceEvents": events + more}))
    found = json.loads(run("diff", "a.json", "b.json", "--format=json").out.text)

    assert [(row["before_us"], row["after_us"]) for row in found["kernels"]] == [(500, 500)]
    assert {row["change_us"] for row in found["operators"]} == {0}


def test_merge_aligns_ranks_on_their_collectives(run, report, tmp_path):
    (tmp_path / "run").mkdir()
    for rank, (ahead_us, base) in enumerate([(0, 10**18), (2500, 10**18 - 10**9), (-700, 10**18)]):
        events = []
        for n in range(4):
            t = 10**7 + n * 10_000 + ahead_us + (10**18 - base) // 1000
            late = 1000 * rank
            events += [step(n, t, 10_000), span("gloo:all_reduce", t + late, 5000 - late, tid=8)]
            events += [
                {"ph": ph, "cat": "f", "name": "f", "id": n, "pid": 7, "tid": 7, "ts": t}
                for ph in "sf"
            ]
        top = {"distributedInfo": {"rank": rank, "world_size": 3}, "baseTimeNanoseconds": base}
        write(tmp_path / f"run/{2 - rank}.json", events, **top)
    session = run("merge", "run", "-o", "all.json.gz")
    merged = json.loads(gzip.decompress((tmp_path / "all.json.gz").read_bytes()))

    assert "rank 1: its clock is +2.500 ms from rank 0's, by 4 collectives" in session.out.text
    assert [rank["clock_offset_us"] for rank in merged["profbpf"]["merged"]] == [0, 2500, -700]
    collectives = [event for event in merged["traceEvents"] if event["name"] == "gloo:all_reduce"]
    assert len({event["pid"] for event in collectives}) == 3
    assert len({event["ts"] + event["dur"] for event in collectives}) == 4
    assert len({event["id"] for event in merged["traceEvents"] if event["ph"] == "s"}) == 12
    assert "rank 2 arrives last" in report("run")["findings"][0]["text"]
    assert "merged" in run("report", "all.json.gz", status=1).err.text

    run("convert", "all.json.gz", "--to=perfetto", "-o", "all.pftrace")
    assert ask_perfetto(tmp_path / "all.pftrace", PROBLEMS, "select count(*) from slice") == [0, 25]


@pytest.mark.parametrize("command", [["report"], ["merge", "-o", "m.json"]], ids=lambda c: c[0])
def test_ranks_of_different_captures_are_pointed_out(run, tmp_path, command):
    for name, rank, begin in ("a", 0, 1000), ("b", 1, 1500), ("later", 1, 9000):
        events = [step(1, begin, 900), span("aten::relu", begin, 50)]
        write(tmp_path / name, events, distributedInfo={"rank": rank}, host_name="node")

    assert "different captures\n" in run(*command, "a", "later").err.text
    assert "different captures" not in run(*command, "a", "b").err.text


def test_what_is_written_again_is_utf8(run, tmp_path):
    (tmp_path / "t.json").write_bytes(WHOLE.encode().replace(b"relu", b"\xff\xc3\xa9"))
    assert "aten::\ufffd\u00e9" in run("convert", "t.json", "--to=chrome", "-o", "-").out.text


SPANS = "from slice where dur > 0 and category != 'thread_state'"


def test_perfetto_from_a_capture(gpu_trainer, capture):
    session = capture(gpu_trainer(), "--all", "--to=chrome,perfetto", "--gzip")
    trace = session.trace()
    spans = [s for s in trace.spans + trace.on_device if s.end > s.begin]
    flows = [event for event in trace.json["traceEvents"] if event["ph"] == "f"]
    shapes = "select count(*) from slice where extract_arg(arg_set_id, 'debug.Input Dims') = "
    found = ask_perfetto(
        session.file("Perfetto trace"),
        PROBLEMS,
        f"select count(*) {SPANS}",
        f"select sum(dur) {SPANS}",
        "select count(*) from flow",
        f"{shapes} '[[2, 4]]' and name = 'aten::sgn'",
        "select count(*) from slice where depth = 0 and name like 'ProfilerStep#%'",
    )
    assert found == [0, len(spans), sum(s.end - s.begin for s in spans), len(flows), 3, 3]


def test_perfetto_alone(trainer, record):
    session = record(trainer("plain", "--gated"), "--to=perfetto")
    assert session.traces() == []
    steps = "select count(*) from slice where name like 'ProfilerStep#%'"
    assert ask_perfetto(session.file("Perfetto trace"), PROBLEMS, steps) == [0, 3]


def test_torchs_trace_in_the_other_formats(torchs, run, tmp_path):
    for name in "perfetto", "folded", "pprof", "flamegraph", "html":
        run("convert", torchs.path, "--to", name, "-o", name)

    mine = "select sum(dur) from slice where name = 'aten::conv2d'"
    total = sum(span.end - span.begin for span in torchs.named("aten::conv2d"))
    assert ask_perfetto(tmp_path / "perfetto", PROBLEMS, mine) == [0, total]
    assert "ProfilerStep*;aten::conv2d;aten::convolution" in (tmp_path / "folded").read_text()
    assert b"aten::conv2d" in gzip.decompress((tmp_path / "pprof").read_bytes())
    assert "aten::conv2d" in (tmp_path / "flamegraph").read_text()
