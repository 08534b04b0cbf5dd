"""Linux 6.1, which has no uprobe_multi: real torch on x86-64, and a stand-in on both machines."""

import json
import re
from pathlib import Path

import pytest
from guest import CHECKOUT, boot
from traces import Trace, whole

pytestmark = pytest.mark.vm

COMMON = """set -ex
cd /var/tmp/out
start() {
    "$@" >/var/tmp/ready & pid=$!
    until [ -s /var/tmp/ready ]; do kill -0 $pid; sleep 1; done
    rm /var/tmp/ready
}
record() {
    name=$1; shift
    $build/profbpf -v --pid $pid --json-trace-path $name.json "$@" >$name.txt 2>$name.log ||
        { cat $name.log; false; }
}
uname -rm >kernel
$build/tests/tools/load_programs >programs

start $build/tests/standin/torch/trainer
record standin
kill $pid
wait $pid || echo $? >standin.status

start $build/tests/tools/hold_registers
$build/tests/tools/load_agents $pid hold_registers 8
grep -c profbpf-shared /proc/$pid/maps >agents
kill $pid
wait $pid
"""

WITH_TORCH = """
start $python -B /var/tmp/checkout/tests/e2e/trainers/run.py plain
record plain
record all --all
record agent --all --inject always --step-timeout 5m
$build/profbpf ps --pid $pid --duration 20s --format json >ps.json
$build/profbpf dump --pid $pid >dump.txt
kill -0 $pid
mount -t tracefs none /sys/kernel/tracing
cat /sys/kernel/tracing/uprobe_events >definitions
"""


@pytest.fixture(scope="module")
def guest(request, build, tmp_path_factory):
    guest_root = Path(request.config.getoption("--guest-root")).resolve()
    script = f"build=/var/tmp/checkout/{build.relative_to(CHECKOUT)}"
    if request.param == "arm64":
        root, script = guest_root, f"{script}/arm64\n{COMMON}"
    else:
        python = request.config.getoption("--torch-python")
        root, script = "", f"{script}\npython={python}\n{COMMON}{WITH_TORCH}"
    return boot(request.param, guest_root, root, script, tmp_path_factory.mktemp("guest"))


on_both = pytest.mark.parametrize("guest", ["amd64", "arm64"], indirect=True)
on_x86 = pytest.mark.parametrize("guest", ["amd64"], indirect=True)


@on_both
def test_every_program_passes_the_verifier(guest):
    assert re.fullmatch(r"6\.1\.\S+ (x86_64|aarch64)\n", (guest / "kernel").read_text())
    assert (guest / "programs").read_text().split() == ["plain", "shapes", "all", "watch"]


@on_both
def test_a_capture_of_the_stand_in_through_tracefs(guest):
    trace, leaf = Trace(guest / "standin.json"), []
    step = [("aten::addmm", [("aten::mm", leaf)]), *[("aten::sum", leaf)] * 2, ("aten::mm", leaf)]

    assert "probes go through tracefs" in (guest / "standin.log").read_text()
    assert [one.operator_tree() for one in trace.steps] == [step] * 3
    assert trace.info["lost_events"] == 0
    assert (guest / "standin.status").read_text() == "143\n"  # by SIGTERM, so no result differed


@on_both
def test_the_injector_keeps_every_register(guest):
    assert (guest / "agents").read_text() == "8\n"


@on_x86
@pytest.mark.parametrize("name", ["plain", "all", "agent"])
def test_a_capture_of_torch(guest, name):
    trace = Trace(guest / f"{name}.json")

    assert whole(trace)
    assert trace.info["operator_source"] == ("agent" if name == "agent" else "probe")
    assert trace.states
    if name != "plain":
        assert trace.named("aten::sgn")[0].args["Input Dims"] == [[2, 4]]
        assert any("loops.py" in span.name for span in trace.spans)
        assert trace.events("[memory]")


@on_x86
def test_watching_and_dumping_torch(guest):
    (row,) = json.loads((guest / "ps.json").read_text())["trainers"]
    assert row["steps"] > 0
    assert "run.py" in (guest / "dump.txt").read_text()
    assert not (guest / "definitions").read_text()
