"""Folded stacks, pprof and the flame graph."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest

SVG = "{http://www.w3.org/2000/svg}"


def test_all_three_tell_the_traces_story(trainer, record, tmp_path):
    session = record(trainer("mlp", "--gated"), "--to", "chrome,folded,pprof,flamegraph")
    trace = session.trace()
    whole_us = sum(step.end - step.begin for step in trace.steps) / 1000
    linear_us = sum(span.end - span.begin for span in trace.named("aten::linear")) / 1000

    stacks = [line.split(" ") for line in session.file("Folded stacks").read_text().splitlines()]
    assert sum(int(time) for _, time in stacks) == pytest.approx(whole_us, abs=2 * len(stacks))
    frames = [r"ProfilerStep\*", r"models\.py\(\d+\):_training", "Module:_Linear_0", "forward"]
    path = ";.*".join(frames) + ";aten::linear;aten::addmm"
    assert any(re.fullmatch(path, stack) for stack, _ in stacks)

    command = [
        "go",
        "tool",
        "pprof",
        "-top",
        "-cum",
        "-unit=us",
        "-nodefraction=0",
        session.file("pprof profile"),
    ]
    top = subprocess.check_output(command, text=True, env=os.environ | {"HOME": str(tmp_path)})
    assert float(re.search(r"(\S+)us +\S+% +aten::linear$", top, re.M)[1]) == pytest.approx(
        linear_us, abs=6
    )
    assert re.search(r" training$", top, re.M)

    picture = session.file("Flame graph").read_text()
    frames = ElementTree.fromstring(picture).findall(f"{SVG}svg")
    widths = [float(f.get("data-w")) for f in frames if f.find(f"{SVG}text").text == "aten::linear"]
    assert sum(widths) * whole_us == pytest.approx(linear_us, abs=10)
    assert re.findall(r"https?://[^\"]*|href|src=", picture) == ["http://www.w3.org/2000/svg"]


def test_labels_stay_text_and_no_trace_is_written_unasked(trainer, record):
    session = record(trainer("hostile", "--gated"), "--to", "flamegraph,folded")
    assert session.traces() == []

    assert sorted(path.suffix for path in session.directory.iterdir()) == [".folded", ".svg"]
    picture = ElementTree.parse(session.file("Flame graph"))
    assert len(picture.findall(f".//{SVG}script")) == 1
    folded = session.file("Folded stacks").read_text()
    assert all(re.fullmatch(r"\S+ \d+", line) for line in folded.splitlines())
    assert "</text><script>alert(1)</script>&amp_]]>" in folded
