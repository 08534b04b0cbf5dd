"""A tenant whose Python and torch lie on a FUSE mount, whose daemon the test stops."""

import os
import re
import sys
from pathlib import Path

import pytest
from processes import Process, Trainer, spawn, trainer_command, wait_until
from services import run

pytestmark = pytest.mark.long


@pytest.fixture
def on_fuse(python, started, tmp_path):
    """Returns the trainer and the daemon. Only those two have the mount."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("there is no FUSE here")
    where = "import os, torch; print(os.path.realpath(torch.__file__ + '/../../../..'))"
    libraries = run(python, "-c", where).strip()
    hide = 'mount --bind "$0" "$1" && mount -t tmpfs none "$0"'
    script = f'{hide} && exec bindfs -f -o attr_timeout=0,entry_timeout=0 "$1" "$0"'
    (tmp_path / "real").mkdir()
    daemon = started(Process(["unshare", "-m", "sh", "-c", script, libraries, tmp_path / "real"]))
    mounts = Path(f"/proc/{daemon.pid}/mountinfo")
    wait_until(lambda: daemon.err.text or re.search(f" {libraries} .* - fuse", mounts.read_text()))
    assert not daemon.err.text
    inside = ["nsenter", f"--target={daemon.pid}", "--mount"]
    tenant = started(Trainer(spawn(trainer_command(python, "plain", prefix=inside))))
    yield tenant.wait_until_ready(), daemon
    daemon.resume()


def keeps_counting(service, pid):
    before = service.metrics().value("steps_total", pid=pid) or 0
    service.until(lambda now: (now.value("steps_total", pid=pid) or 0) > before + 20)


@pytest.mark.parametrize("hangs", ["before it is found", "while it is watched"])
def test_serve_goes_on_for_everyone_else(on_fuse, trainer, serve, hangs):
    (tenant, daemon), other = on_fuse, trainer("plain")
    if hangs == "before it is found":
        daemon.suspend()
    service = serve("--pid", f"{tenant.pid},{other.pid}", "--max-captures=2", released=True)
    if hangs == "while it is watched":
        keeps_counting(service.watching(tenant.pid), tenant.pid)
        daemon.suspend()
        service.begin(f"pid={tenant.pid}&duration=100ms")

    keeps_counting(service.watching(other.pid), other.pid)
    assert service.capture(f"pid={other.pid}&duration=100ms")["incomplete"] is False
    run(sys.executable, "-c", "import os; os.fork() or os._exit(0)")  # nothing holds forks up
    keeps_counting(service, other.pid)
    service.stop()


def test_a_mount_that_answers_again_is_watched_again(on_fuse, serve, trainer):
    (tenant, daemon), other = on_fuse, trainer("plain")
    daemon.suspend()
    service = serve("--pid", f"{tenant.pid},{other.pid}", released=True)
    keeps_counting(service.watching(other.pid), other.pid)
    daemon.resume()
    keeps_counting(service.watching(tenant.pid), tenant.pid)


def test_ps_ends_and_a_capture_can_be_interrupted(on_fuse, trainer, profbpf):
    (tenant, daemon), other = on_fuse, trainer("plain")
    daemon.suspend()
    listing = profbpf("ps", "--pid", f"{tenant.pid},{other.pid}", released=True)
    assert listing.process.wait(60) == 0
    listing.out.find(rf"\b{other.pid}\b")

    capture = profbpf("--pid", tenant.pid, released=True)
    wait_until(lambda: "signalfd" in run("ls", "-l", f"/proc/{capture.pid}/fd"))
    capture.process.terminate()
    assert capture.process.wait(60) == 1
