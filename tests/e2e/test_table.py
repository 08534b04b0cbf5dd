"""The operator table against the one that torch builds from the same spans."""

import random
import re
import subprocess

import pytest

NAMES = ["aten::mm", "aten::t", "aten::sum", "aten::" + "long_" * 12, "n" * 52, "caf\u00e9"]


def fill(spans, rng, tid, begin, end, depth):
    """Random children between two times, often with their parent's name."""
    parent = spans[-1][3]
    cuts = sorted(rng.sample(range(begin + 1, end), min(2 * rng.randint(0, 3), end - begin - 1)))
    for start, stop in zip(cuts[::2], cuts[1::2]) if depth else ():
        same = parent in NAMES and rng.random() < 0.4
        spans.append((tid, start, stop, parent if same else rng.choice(NAMES)))
        fill(spans, rng, tid, start, stop, depth - 1)


def test_the_text_equals_torchs(build, ask_torch):
    rng, spans = random.Random(1), []
    for step in range(30):
        begin = step * 900_000
        spans.append((1 + step % 2, begin, begin + 800_000, f"ProfilerStep#{step}"))
        fill(spans, rng, 1 + step % 2, begin, begin + 800_000, 5)
    cases = [
        {"sort_by": "self_cpu_time_total"},
        {"sort_by": "cpu_time_total", "row_limit": 3},
        {"sort_by": "cpu_time", "row_limit": -1, "max_name_column_width": 100},
        {"sort_by": "count", "header": "a title", "max_name_column_width": 12},
        {"sort_by": None},
    ]
    expected = ask_torch("tables", {"spans": spans, "options": cases})

    lines = "".join(f"{tid} {a * 1000} {b * 1000} {name}\n" for tid, a, b, name in spans)
    for case, table in zip(cases, expected, strict=True):
        options = [f"--{name}={value or 'none'}" for name, value in case.items()]
        command = [build / "sanitized/tests/tools/print_table", "--pid=1", *options]
        assert subprocess.check_output(command, input=lines.encode()).decode() == table


def rows(text):
    found = re.findall(r"^ *(\S+) +\S+% +(\S+)us +\S+% +(\S+)us +\S+us +(\d+)  $", text, re.M)
    return {name: (float(own), float(total), int(calls)) for name, own, total, calls in found}


def test_a_captures_table_describes_its_trace(trainer, record):
    gated = trainer("mlp", "--gated")
    session = record(gated, "--time-unit", "us")
    trace, table = session.trace(), rows(session.out.text)

    assert [row[0] for row in table.values()] == sorted(
        (r[0] for r in table.values()), reverse=True
    )
    assert table["ProfilerStep*"][2] == 3
    for name in ("aten::addmm", "aten::t", "Optimizer.step#AdamW.step"):
        spans = trace.named(name)
        total = sum(span.end - span.begin for span in spans) / 1000
        assert table[name][2] == len(spans)
        assert table[name][1] == pytest.approx(total, abs=len(spans))

    top = record(gated, "--time-unit", "us", "--top-level-events-only")
    top.trace()
    assert rows(top.out.text)["aten::linear"][2] == 6
    assert "aten::addmm" not in rows(top.out.text)
