import json
import os
import subprocess

import pytest

pytest.register_assert_rewrite("processes", "traces")

from processes import TRAINERS, Profbpf, Trainer  # noqa: E402


@pytest.fixture(scope="session")
def python(request):
    return request.config.getoption("--torch-python")


@pytest.fixture(scope="session")
def ask_torch(python):
    def ask(question, about=None):
        command = [python, TRAINERS / "ask_torch.py", question]
        result = subprocess.run(command, input=json.dumps(about), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return ask


@pytest.fixture
def started():
    """Ends each process that is passed through it when the test does."""
    processes = []

    def keep(process):
        processes.append(process)
        return process

    yield keep
    for process in reversed(processes):
        process.end()


@pytest.fixture(scope="session")
def spare(python):
    waiting = [Trainer(python)]
    yield waiting
    waiting[0].end()


@pytest.fixture
def trainer(python, started, spare):
    def start(*arguments, **options):
        if options:
            return started(Trainer(python, *arguments, **options))
        taken, spare[0] = started(spare[0]), Trainer(python)
        return taken.begin(*arguments)

    return start


@pytest.fixture
def profbpf(build, tmp_path, started):
    """Starts profbpf in the test's own directory: under the sanitizers, unless `released`."""

    def start(*arguments, prefix=(), env=None, released=False, **options):
        binary = build / ("profbpf" if released else "sanitized/profbpf")
        inherited = {key: value for key, value in os.environ.items() if "SUDO" not in key}
        sanitizers = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
        environment = inherited | sanitizers | (env or {})
        return started(Profbpf([*prefix, binary, *arguments], tmp_path, env=environment, **options))

    return start


@pytest.fixture
def record(profbpf):
    """Attaches to a gated trainer and records its steps 1 to `active`."""

    def run(gated, *options, active=3, **settings):
        schedule = ["--wait", 0, "--warmup", 1, "--active", active]
        session = profbpf("-v", "--pid", gated.pid, *schedule, *options, **settings).attached()
        session.drive(gated, range(active + 2), armed_for={1})
        return session

    return run
