"""A layout that fails its check turns off one option, and no other."""

import re
import subprocess
from pathlib import Path

import pytest


def overwrite(pid, file_pattern, symbol, offset, data):
    """Changes a trainer's copy of a variable that it does not depend on."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        start, path = re.match(r"(\w+)-\S+ \S+ \S+ \S+ \S+ *(.*)", line).groups()
        if not re.search(file_pattern, path):
            continue
        listing = subprocess.check_output(["nm", "-DS", "--defined-only", path], text=True)
        if found := re.search(rf"^(\w+) (\w+) . {symbol}$", listing, re.M):
            address, size = (int(number, 16) for number in found.groups())
            with open(path, "rb") as file:
                base = int(start, 16) if file.read(17)[16] == 3 else 0  # a shared object
            with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                memory.seek(base + address + offset % size)
                return memory.write(data)
    return 0


def has(trace, key):
    return any(key in span.args for span in trace.spans)


def test_an_unknown_tensor_layout(trainer, record):
    gated = trainer("mlp", "--gated")
    storage_offset = -32
    assert overwrite(
        gated.pid, r"libc10\.so", r"\w+UndefinedTensorImpl10_singletonE", storage_offset, b"\7"
    )
    session = record(gated, "--all")
    trace = session.trace()

    assert "not measured: shapes and FLOPs" in session.err.text
    assert any("tensor layout is unknown" in line for line in trace.info["not_measured"])
    assert "record_shapes" not in trace.json
    assert not has(trace, "Input Dims")
    assert has(trace, "Call stack")
    assert trace.events("[memory]")


def with_unknown_python(running):
    if not overwrite(running.pid, r"/(lib)?python3[^/]*$", "Py_Version", 2, bytes([99])):
        pytest.skip("a Python before 3.11 has no version number to change")
    return running


def test_an_unknown_python(trainer, record):
    session = record(with_unknown_python(trainer("mlp", "--gated")), "--all")
    trace = session.trace()

    assert "not measured: stacks and modules" in session.err.text
    assert "with_stack" not in trace.json
    assert not has(trace, "Python id")
    assert has(trace, "flops")
    assert trace.events("[memory]")


def test_seeds_tell_the_epochs_of_an_unknown_python(trainer, capture):
    gated = with_unknown_python(trainer("numbered", "--gated"))
    trace = capture(gated, "--profile-iters=1", "--by-epoch").trace()

    labels = [span.name for span in trace.spans if span.name.startswith("batch ")]
    assert labels == [f"batch {index}" for index in range(5)]
