"""--wandb with the real client. Online runs talk to a stand-in for W&B's server."""

import shlex
from pathlib import Path

import pytest
from manual import documented
from processes import Process
from servers import WandbStandIn
from traces import Trace, whole

NOBODY = 65534


@pytest.fixture
def server(started):
    return started(WandbStandIn())


@pytest.fixture
def with_wandb(trainer, server, tmp_path):
    def start(mode, prefix=()):
        environment = {"WANDB_MODE": mode, "WANDB_BASE_URL": server.url, "HOME": str(tmp_path)}
        environment |= {"WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}
        setting = f"--set=directory={tmp_path}/it's here"
        return trainer("with_wandb", "--gated", setting, env=environment, prefix=prefix)

    return start


@pytest.mark.frameworks
def test_an_online_run_gets_the_trace_and_goes_on(with_wandb, profbpf, record, server):
    gated = with_wandb("online")
    files = Path(gated.step())
    session = profbpf(*documented("--wandb", gated.pid))
    session.pump(gated)
    trace = session.trace()

    assert trace.path.parent == files / "profbpf_traces"
    assert "Uploaded: handed to W&B run" in session.out.text, session.err.text
    assert server.wait_for(f"/profbpf_traces/{trace.path.name}") == trace.path.read_bytes()
    assert not server.has_finished

    gated.step("handler")
    trace = record(gated, "--wandb").trace()
    assert server.wait_for(f"/pytorch_traces/{trace.path.name}") == trace.path.read_bytes()

    gated.step("finish")
    assert server.has_finished
    session = profbpf("--pid", gated.pid, "--wandb")
    assert session.wait() == 1
    assert "has no W&B run" in session.err.text
    gated.finish()


@pytest.fixture
def as_the_trainer(python, started, tmp_path):
    """Takes its environment while it lives, and then runs Python with that."""

    def prepare(gated):
        environment = Path(f"/proc/{gated.pid}/environ").read_text().split("\0")[:-1]

        def run(*arguments):
            words = ["env", "-i", *environment, "WANDB_MODE=online", python, *arguments]
            process = started(Process(words, cwd=tmp_path))
            assert process.wait() == 0, process.err.text

        return run

    return prepare


@pytest.mark.frameworks
def test_an_offline_run_gets_the_command_that_uploads_it(
    with_wandb, record, server, as_the_trainer
):
    gated = with_wandb("offline")
    session = record(gated, "--wandb")
    trace, run = session.trace(), as_the_trainer(gated)
    gated.step("finish")
    assert not server.files

    run("-m", *shlex.split(session.err.find("upload it with: (wandb sync .*)")[1]))
    assert server.wait_for(f"/profbpf_traces/{trace.path.name}") == trace.path.read_bytes()


@pytest.mark.frameworks
def test_a_run_in_a_container_gets_the_command_that_uploads_it(
    with_wandb, record, server, as_the_trainer
):
    gated = with_wandb("online", prefix=["unshare", "--mount"])
    session = record(gated, "--wandb")
    trace = session.trace()
    assert not any("profbpf" in name for name in server.files)

    command = shlex.split(session.err.find("is in a container.*upload it with: python (.*)")[1])
    as_the_trainer(gated)(*command)
    assert server.wait_for(f"/profbpf_traces/{trace.path.name}") == trace.path.read_bytes()


@pytest.fixture
def run_of_nobody(trainer, their_directory):
    """A trainer of another user's that holds a run's log open, as wandb does."""
    gated = trainer("holding_a_run", "--gated", f"--set=directory={their_directory}")
    return gated, Path(gated.step())


def test_files_belong_to_the_runs_owner(run_of_nobody, record):
    gated, files = run_of_nobody
    session = record(gated, "--wandb")
    assert session.wait() == 0

    (path,) = (files / "profbpf_traces").iterdir()
    assert whole(Trace(path))
    assert path.stat().st_uid == path.parent.stat().st_uid == NOBODY
    assert "upload it with: python -c" in session.err.text


@pytest.mark.parametrize("link", ["", "profbpf_traces", "pytorch_traces"])
def test_a_link_in_the_run_steers_nothing(run_of_nobody, profbpf, their_directory, link):
    gated, files = run_of_nobody
    elsewhere = their_directory / "elsewhere"
    elsewhere.mkdir()
    elsewhere.chmod(0o777)
    if not link:
        files.rmdir()
    (files / link).symlink_to(elsewhere)
    session = profbpf("--pid", gated.pid, "--wandb", "--duration=10ms")

    assert session.wait() == (link != "pytorch_traces")
    assert ("symbolic link" in session.err.text) == (link != "pytorch_traces")
    assert not list(elsewhere.iterdir())
