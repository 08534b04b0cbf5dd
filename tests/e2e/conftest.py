import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("processes", "services", "traces")

from forker import Forker  # noqa: E402
from node_fixtures import *  # noqa: E402, F403
from processes import (  # noqa: E402
    BARE_ENVIRONMENT,
    TRAINERS,
    Profbpf,
    Trainer,
    spawn,
    trainer_command,
)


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


@pytest.fixture(autouse=True)
def turn(request, build):
    """A test that is marked `alone` has no other beside it. The first lock keeps newcomers out."""
    with open(build / "waiting.lock", "w") as waiting, open(build / "running.lock", "w") as running:
        fcntl.flock(waiting, fcntl.LOCK_EX)
        is_alone = request.node.get_closest_marker("alone")
        fcntl.flock(running, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(waiting, fcntl.LOCK_UN)
        yield
        fcntl.flock(running, fcntl.LOCK_UN)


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


@pytest.fixture
def their_directory():
    """One that belongs to SOMEONE."""
    path = Path(tempfile.mkdtemp())
    shutil.chown(path, 65534, 65534)
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def forker(python):
    server = Forker(python)
    yield server
    server.end()


@pytest.fixture
def trainer(python, started, forker):
    """One with a `prefix` or an `env` is a new program, which takes seconds to import torch."""

    def start(*arguments, prefix=(), env=None):
        if prefix or env is not None:
            command = trainer_command(python, *arguments, prefix=prefix)
            process = spawn(command, env=BARE_ENVIRONMENT | (env or {}))
        else:
            process = forker.fork(arguments)
        return started(Trainer(process)).wait_until_ready()

    return start


@pytest.fixture(params=["probe", "agent"])
def source(request):
    """A test that uses this runs with each source of operators."""
    return request.param


@pytest.fixture
def profbpf(build, tmp_path, started, request):
    """Starts profbpf in the test's own directory: under the sanitizers, unless `released`.

    Its traces must come from the test's source, unless another is `expected`.
    """
    chosen = "agent" if request.node.get_closest_marker("agent") else "probe"
    if "source" in request.fixturenames:
        chosen = request.getfixturevalue("source")

    def start(*arguments, prefix=(), env=None, released=False, expected=chosen, **options):
        if chosen == "agent" and not {"--inject", "doctor", "report", "diff", "merge"} & set(
            arguments
        ):
            at = int(arguments[0] == "record")
            arguments = (*arguments[:at], "--inject", "always", *arguments[at:])
        binary = build / ("profbpf" if released else "sanitized/profbpf")
        inherited = {key: value for key, value in os.environ.items() if "SUDO" not in key}
        sanitizers = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
        environment = inherited | sanitizers | (env or {})
        command = [*prefix, binary, *arguments]
        return started(Profbpf(command, tmp_path, expected, env=environment, **options))

    return start


@pytest.fixture
def own_cache(tmp_path):
    """A prefix that gives profbpf a site cache of this test's own, empty at first."""
    run = tmp_path / "run"
    run.mkdir()
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /run && exec "$@"', run]


@pytest.fixture
def record(profbpf):
    """Attaches to a gated trainer and records its steps 1 to `active`."""

    def run(gated, *options, active=3, **settings):
        schedule = ["--wait", 0, "--warmup", 1, "--active", active]
        session = profbpf("-v", "--pid", gated.pid, *schedule, *options, **settings).attached()
        session.drive(gated, range(active + 2), armed_for={1})
        return session

    return run


@pytest.fixture
def report(profbpf):
    def run(*arguments):
        session = profbpf("report", "--format=json", *arguments)
        assert session.wait() == 0, session.err.text
        return json.loads(session.out.text)

    return run


@pytest.fixture(scope="session")
def torch_has_cupti(forker):
    forker.fork(["plain", "--steps=0"]).wait()
    return "/libcupti" in Path(f"/proc/{forker.server.pid}/maps").read_text()


@pytest.fixture
def gpu_trainer(trainer, build, torch_has_cupti):
    """A gated trainer on the stand-in for CUDA. trainers/gpus.py reads the settings."""

    def start(loop="on_gpu", prefix=(), env=None, **settings):
        settings.setdefault("libraries", build / "sanitized/tests/standin")
        if torch_has_cupti and loop != "real_libraries":
            cupti = settings.get("cupti", "libcupti-standin.so")
            if not cupti:
                pytest.skip("it needs a torch that does not load CUPTI")
            first = {"STANDIN_CUPTI": str(settings["libraries"] / cupti)}
            env = (env or {}) | first | {"PYTHONPATH": str(TRAINERS.parents[1] / "standin")}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        return trainer(loop, "--gated", *options, prefix=prefix, env=env)

    return start


@pytest.fixture
def capture(profbpf):
    """Keeps a gated trainer running through a whole capture."""

    def run(gated, *options, **settings):
        session = profbpf("-v", "--pid", gated.pid, *options, expected=None, **settings)
        session.pump(gated)
        return session

    return run


@pytest.fixture(scope="session")
def cuda(request):
    """Finds NVIDIA's files by a pattern."""
    root = request.config.getoption("--cuda")

    def find(pattern):
        found = sorted(Path(root).resolve().glob(pattern)) if root else []
        return found or pytest.skip(f"no CUDA files: {pattern}; see docs/testing.md")

    return find


@pytest.fixture
def tensorboard(monkeypatch, tmp_path):
    """Loads a trace. Its last release predates the category of CUDA's calls, unless told."""
    from torch_tb_profiler.profiler import trace
    from torch_tb_profiler.profiler.data import RunProfileData
    from torch_tb_profiler.profiler.run_generator import RunGenerator

    def load(path, knows_calls=False):
        if knows_calls:
            monkeypatch.setitem(trace.EventTypeMap, "cuda_runtime", trace.EventTypes.RUNTIME)
        data = RunProfileData.parse("worker", None, str(path), str(tmp_path))
        return data, RunGenerator("worker", None, data).generate_run_profile()

    return load
