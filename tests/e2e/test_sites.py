"""The site finder on a real libtorch, against objdump and against torch's own list."""

import collections
import re
import subprocess

import pytest

pytestmark = pytest.mark.matrix

ARCHITECTURES = {
    62: ("x86_64", r"push +%r\w+$|(j[a-z]+|call) +[0-9a-f]+ <"),
    183: ("aarch64", r"(ret|blr?|b|b\.\w+|[ct]bn?z|adrp?)\b"),
}


@pytest.fixture(scope="module")
def library(request, ask_torch):
    return request.config.getoption("--library") or ask_torch("library")


@pytest.fixture(scope="module")
def sites(build, library):
    tool = build / "sanitized/tests/tools/print_sites"
    lines = subprocess.check_output([tool, library], text=True).splitlines()
    return [(int(a, 16), role, flag == "1", name) for a, role, flag, name in map(str.split, lines)]


def disassemble(objdump, library, addresses):
    """The instructions at these addresses, decoded in runs that begin at a function."""
    symbols = subprocess.check_output([objdump, "-T", library], text=True)
    functions = sorted(int(line[:16], 16) for line in symbols.splitlines() if " DF " in line)
    runs = []
    for address in sorted(addresses):
        if runs and address - runs[-1][1] < 1 << 20:
            runs[-1][1] = address
        else:
            runs.append([max(start for start in functions if start <= address), address])
    found = {}
    for first, last in runs:
        limits = [f"--start-address={first}", f"--stop-address={last + 16}"]
        listing = subprocess.check_output([objdump, "-d", "--no-show-raw-insn", *limits, library])
        for address, text in re.findall(rb"^ *([0-9a-f]+):\t(.*)$", listing, re.M):
            if int(address, 16) in addresses:
                found[int(address, 16)] = text.decode()
    return found


@pytest.mark.long
def test_sites_lie_on_instructions_that_the_kernel_emulates(library, sites):
    with open(library, "rb") as file:
        architecture, emulated = ARCHITECTURES[file.read(19)[18]]
    roles = collections.Counter(role for _, role, _, _ in sites)
    assert roles["unprobed"] == 0
    assert roles["exit"] >= roles["enter"] > 2500
    assert roles["marker"] >= 7

    found = disassemble(f"{architecture}-linux-gnu-objdump", library, {site[0] for site in sites})
    for address, _, claimed, name in sites:
        assert address in found, f"{name}: {address:x} is inside an instruction"
        assert bool(re.match(emulated, found[address])) == claimed, (name, found[address])
    assert sum(not claimed for _, _, claimed, _ in sites) < len(sites) / 100


def test_every_name_is_an_operator_with_that_many_overloads(ask_torch, sites):
    known = collections.Counter(name.split(".")[0] for name in ask_torch("operators"))
    ours = collections.Counter(name for _, role, _, name in sites if role == "enter")
    assert not ours - known


def test_every_operator_has_a_plan_of_its_arguments(build, library):
    tool = build / "sanitized/tests/tools/print_sites"
    listing = subprocess.check_output([tool, library, "arguments"], text=True)
    assert listing.count(" enter ") > 2500
    assert re.findall(r"unplanned 0 (.*)", listing) == []


def test_every_operator_has_a_guard_of_its_own_among_the_variables(build, library):
    tool = build / "sanitized/tests/tools/print_sites"
    listing = subprocess.check_output([tool, library, "arguments"], text=True)
    guards = [int(address, 16) for address in re.findall(r"(\w+) guard", listing)]
    sections = subprocess.check_output(["readelf", "--sections", "--wide", library], text=True)
    start, size = re.search(r" \.bss +NOBITS +(\w+) \w+ (\w+)", sections).groups()

    assert len(set(guards)) == len(guards) > 2500
    assert all(0 <= guard - int(start, 16) < int(size, 16) for guard in guards)
