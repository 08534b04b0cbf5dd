"""What `make dist` has made, and a clone, on systems that have nothing else."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from processes import BARE_ENVIRONMENT, Trainer, spawn, trainer_command
from traces import Trace, whole

pytestmark = pytest.mark.dist

CHECKOUT = Path(__file__).parents[2]

# The trainer's Python and loops come from this machine, and are read-only there.
MOUNTING = """mkdir python trainers
mount --bind -o ro "$0" python && mount --bind -o ro "$1" trainers && shift && exec "$@"
"""
PROFILING = """
/shared/python/bin/python -B /shared/trainers/run.py plain >/ready &
until [ -s /ready ]; do kill -0 $!; sleep 0.1; done
cd /shared && profbpf --pid $! --all --inject always --json-trace-path trace.json
"""


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-5000:]
    return result.stdout


@pytest.fixture(scope="module")
def python(request):
    return Path(request.config.getoption("--torch-python"))


@pytest.fixture
def in_fresh_root(python, tmp_path):
    if not python.resolve().is_relative_to(python.parents[1].resolve()):
        pytest.skip(
            "this Python needs files outside its environment; one from conda-forge does not"
        )

    def run(script):
        mounts = ["unshare", "--mount", "sh", "-c", MOUNTING, python.parents[1]]
        command = [CHECKOUT / "tools/fresh-root", tmp_path, "sh", "-ec", script]
        return output(*mounts, CHECKOUT / "tests/e2e/trainers", *command, cwd=tmp_path)

    return run


@pytest.fixture
def unpacked(build, tmp_path):
    with tarfile.open(*build.glob("dist/*.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return next(tmp_path.glob("profbpf-*"))


def test_the_deb_in_a_fresh_root(build, in_fresh_root, tmp_path):
    shutil.copy(*build.glob("dist/*.deb"), tmp_path)
    removal = "dpkg --purge profbpf; find /usr /etc -name '*profbpf*' | sed 's/^/left: /'"
    unit = "cat /usr/lib/systemd/system/profbpf.service"
    text = in_fresh_root(f"dpkg --install /shared/*.deb; {unit}; {PROFILING} {removal}")

    trace = Trace(tmp_path / "trace.json")
    assert whole(trace)
    assert trace.info["operator_source"] == "agent"
    assert "ExecStart=/usr/bin/profbpf serve" in text
    assert "left: " not in text


def test_a_clone_in_a_fresh_root(in_fresh_root, tmp_path):
    output("git", "clone", "--quiet", CHECKOUT, tmp_path / "clone")
    script = "apt-get update -qq; apt-get install -y -qq make; cd /shared/clone\n"
    script += "make demo PYTHON=/shared/python/bin/python; make install; cd /; rm -r /shared/clone"
    text = in_fresh_root(script + PROFILING)

    assert text.count("Trace: ") == 2
    assert whole(Trace(tmp_path / "trace.json"))


def test_the_tarball_under_the_glibc_of_rhel_9(request, unpacked, python, tmp_path):
    libraries = Path(request.config.getoption("--glibc"), "lib64")
    if not (libraries / "libc.so.6").exists():
        pytest.skip("there is no glibc 2.34; it comes from conda-forge")
    binary = unpacked / "bin/profbpf"
    loader = [*libraries.glob("ld-linux*"), "--inhibit-cache", "--library-path", libraries]
    assert re.findall(r"NEEDED +(lib\S+)", output("objdump", "-p", binary)) == ["libc.so.6"]
    assert "version 2.34" in output(*loader, libraries / "libc.so.6")

    trainer = Trainer(spawn(trainer_command(python, "plain"), env=BARE_ENVIRONMENT))
    try:
        options = [f"--pid={trainer.wait_until_ready().pid}", "--json-trace-path=trace.json"]
        output(*loader, binary, *options, "--all", cwd=tmp_path)
    finally:
        trainer.end()
    assert whole(Trace(tmp_path / "trace.json"))


def test_the_man_page_has_every_option(unpacked):
    command = ["man", "--warnings", "--local-file", unpacked / "share/man/man1/profbpf.1.gz"]
    page = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"MANWIDTH": "100"}
    )
    names = re.findall(
        r'(?:\.name = |OF_SERVE\()"([\w-]+)"', (CHECKOUT / "user/cli/option_table.c").read_text()
    )

    assert (page.returncode, page.stderr) == (0, "")
    assert len(names) > 50
    assert [name for name in names if f"--{name}" not in page.stdout] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "record report"),
        ("--with-s", "--with-stack"),
        ("serve --bu", "--budget"),
        ("record --inject a", "auto always"),
        ("report tr", ""),
    ],
)
def test_completion(unpacked, typed, offered):
    script = (
        '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _profbpf "$1" "${@: -1}" "${@: -2:1}"'
    )
    completion = unpacked / "share/bash-completion/completions/profbpf"
    words = [unpacked / "bin/profbpf", *typed.split()]
    assert (
        output("bash", "-c", f"{script}; echo ${{COMPREPLY[*]}}", completion, *words)
        == f"{offered}\n"
    )
