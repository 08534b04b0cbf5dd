"""The captures that `serve` takes unasked, and how it keeps them."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from jobs import Job, torchrun
from processes import DEADLINE, patched_bytes
from servers import Store
from services import eventually
from shared_memory import is_idle
from traces import Trace

pytestmark = pytest.mark.long

OFTEN = ["--budget=100%", "--sample-period=5s", "--duration=200ms"]


def described(directory):
    return json.loads((directory / "capture.json").read_text())


def traces_in(directory):
    return [Trace(path) for path in sorted(directory.glob("*.pt.trace.json.gz"))]


def window_ms(trace):
    edges = [event["ts"] for event in trace.json["traceEvents"] if event["ph"] == "i"]
    base = trace.json["baseTimeNanoseconds"] / 1e6
    return base + float(min(edges)) / 1000, base + float(max(edges)) / 1000


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


def has_open(pid, trainer):
    """Whether it is a capture that has got as far as reading that trainer."""
    with contextlib.suppress(OSError):
        files = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
        return {f"/proc/{trainer}/mem", "anon_inode:bpf-map"} <= files and "record" in Path(
            f"/proc/{pid}/cmdline"
        ).read_text()
    return False


def test_nodes_choose_the_same_interval_and_jobs_take_turns(trainer, serve):
    job = {"SLURM_JOB_ID": "7", "WORLD_SIZE": "2", "MASTER_ADDR": "first", "MASTER_PORT": "1"}
    ranks = [trainer("tenant", "--set=fetch=0.02", env=job | {"RANK": rank}) for rank in "01"]
    other = trainer("plain")
    services = [
        serve("--pid", f"{ranks[0].pid},{other.pid}", *OFTEN, released=True),
        serve("--pid", ranks[1].pid, *OFTEN, released=True),
    ]

    def intervals(service, rank):
        found = service.store.glob(f"*-{rank.pid}-periodic")
        return {described(directory)["time_ms"]: directory for directory in found}

    def shared():
        first, second = map(intervals, services, ranks)
        return [(start, first[start], second[start]) for start in first if start in second]

    start_ms, *directories = eventually(shared)[0]
    for directory in directories:
        (trace,) = traces_in(directory)
        if "after --start-at" not in str(trace.info["warnings"]):
            assert window_ms(trace) == pytest.approx((start_ms, start_ms + 200), abs=51)
        assert trace.named("aten::sgn")
        findings = json.loads((directory / "findings.json").read_text())["findings"]
        assert "data_wait" in [finding["kind"] for finding in findings]
        assert "waiting for data" in (directory / "findings.txt").read_text()
    events = re.findall(r"capture \S+ (begins|is stored|failed)", services[0].err.text)
    assert all(event == "begins" for event in events[::2])
    assert all(event != "begins" for event in events[1::2])


def test_samples_can_be_of_used_operators_alone(trainer, serve):
    service = serve("--pid", trainer("plain").pid, *OFTEN, "--only-used-operators", released=True)

    (trace,) = traces_in(eventually(lambda: list(service.store.glob("*-periodic")))[0])

    assert trace.named("aten::sgn")
    assert "--only-used-operators" in str(trace.info["not_measured"])


def test_the_cost_is_measured_and_the_budget_holds_captures_back(trainer, serve):
    running = trainer("tenant")
    service = serve("--pid", running.pid, "--budget=50%", *OFTEN[1:], released=True)
    service.err.find("periodic begins")
    running.suspend()  # it loses all of this capture's time, which looks like a cost
    began = time.monotonic()
    service.stored("periodic")
    lost = time.monotonic() - began
    running.resume()
    cost = int(service.err.find(r"the capture cost it (\d+) ms")[1]) / 1000
    resumed = time.monotonic()

    assert cost > 0.8 * lost
    assert service.metrics().value("capture_cost_seconds_total") == pytest.approx(cost, abs=0.001)
    service.err.until(lambda: service.err.text.count("periodic begins") == 2)
    saved = 4 * 1.2  # four captures at the first guess
    assert 0.5 * (time.monotonic() - resumed) + saved - cost >= 2 * cost - 0.5


def test_slow_steps_are_captured(trainer, serve):
    running = trainer("tenant", "--pause=0.03")
    service = serve("--pid", running.pid, "--budget=100%", "--sample-period=off", released=True)
    service.until(lambda now: (now.value("step_duration_seconds_sum") or 0) > 7)
    running.process.send_signal(signal.SIGUSR2)
    (trace,) = traces_in(service.stored("slow"))

    assert trace.steps
    assert min(step.end - step.begin for step in trace.steps) >= 90e6


def test_a_job_whose_steps_stop_is_dumped_once(python, started, serve):
    job = started(Job(torchrun(python, "--set=collective=barrier", "--pause=0.8", loop="hanging")))
    service = serve("--pid", job.pid, "--dump-after=1s", released=True)
    directory = service.stored("stopped")

    dump = (directory / "dump.txt").read_text()
    assert "rank 0 waits in barrier" in dump
    assert "rank 1 has not arrived" in dump
    assert [one["rank"] for one in described(directory)["trainers"]] == [0, 1]
    since = service.metrics().value("seconds_since_last_step", rank=0)
    service.until(lambda now: now.value("seconds_since_last_step", rank=0) > since + 2)
    assert service.err.text.count("stopped begins") == 1


def test_a_capture_that_lacks_a_rank_says_so(trainer, serve, profbpf):
    job = {"WORLD_SIZE": "2", "SLURM_JOB_ID": "7"}
    kept, lost = (trainer("plain", env=job | {"RANK": rank}) for rank in "01")
    service = serve("--pid", f"{kept.pid},{lost.pid}").watching(kept.pid, lost.pid)
    assert service.capture("duration=50ms")["incomplete"] is False

    capture = service.begin(f"duration=50ms&start_at={time.time() + 5:.0f}")
    eventually(lambda: any(has_open(pid, lost.pid) for pid in descendants(service.pid)))
    lost.end()
    stored = service.json(f"/captures/{capture}?wait")

    assert stored["incomplete"] is True
    assert len(stored["trainers"]) == 2
    report = profbpf("report", service.store / capture)
    assert report.wait() == 0
    assert "aten::sgn" in report.out.text


@pytest.mark.parametrize("inject", ["never", "always"])
def test_a_kill_loses_no_finished_capture_and_leaves_nothing(trainer, serve, inject):
    running = trainer("tenant", "--set=spin=0.01")
    service = serve("--pid", running.pid, "--inject", inject).watching(running.pid)
    finished = service.capture("duration=100ms")
    files = {name: service.get(f"/captures/{finished['id']}/{name}") for name in finished["files"]}
    (trace,) = traces_in(service.store / finished["id"])
    assert trace.info["operator_source"] == {"never": "probe", "always": "agent"}[inject]

    watched = patched_bytes(running.pid)
    service.begin("duration=60s")
    if inject == "never":
        eventually(lambda: patched_bytes(running.pid) > watched + 8)
    else:
        eventually(lambda: not is_idle(running.pid))
    children = [os.pidfd_open(pid) for pid in descendants(service.pid)]
    os.kill(service.pid, signal.SIGKILL)
    assert service.session.wait() == -signal.SIGKILL
    for child in children:
        assert select.select([child], [], [], DEADLINE / 4)[0]
        os.close(child)
    eventually(lambda: patched_bytes(running.pid) == 0 and is_idle(running.pid))

    again = serve("--pid", running.pid, store=service.store).watching(running.pid)
    assert [one["id"] for one in again.json("/captures")["captures"]] == [finished["id"]]
    assert {name: again.get(f"/captures/{finished['id']}/{name}") for name in files} == files
    again.begin("duration=60s")
    again.stop()
    assert [path.name for path in service.store.iterdir()] == [finished["id"]]
    eventually(lambda: patched_bytes(running.pid) == 0)
    assert running.process.returncode is None


def test_the_store_keeps_to_its_limits_and_to_its_own_files(trainer, serve):
    running = trainer("plain")
    service = serve("--pid", running.pid, "--max-size=1K").watching(running.pid)
    (service.store / "notes").mkdir()
    (service.store / "notes/capture.json").write_text("{}")
    first, second = (service.capture("duration=50ms")["id"] for _ in "12")

    assert service.ask(f"/captures/{first}")[0] == 404
    size = sum(path.stat().st_size for path in (service.store / second).iterdir())
    assert service.metrics().value("stored_bytes") == size
    service.stop()
    serve("--pid", running.pid, "--max-age=1ms", store=service.store).stop()
    assert [path.name for path in service.store.iterdir()] == ["notes"]


def test_a_failed_upload_is_kept_and_sent_after_a_restart(trainer, serve, started):
    running, server = trainer("plain"), started(Store(refusals=[403]))
    options = ["--pid", running.pid, "--upload", f"{server.url}/fleet"]
    service = serve(*options).watching(running.pid)
    capture = service.capture("duration=50ms")
    service.err.find("cannot upload .* it is kept")
    service.stop()

    again = serve(*options, store=service.store)
    again.err.find("is uploaded")
    stored = {f"/fleet/{capture['id']}/{name}": name for name in capture["files"]}
    assert server.files == {
        url: (service.store / capture["id"] / name).read_bytes() for url, name in stored.items()
    }
    assert list(server.files)[-1].endswith("/capture.json")
    assert again.json(f"/captures/{capture['id']}")["uploaded"]


def test_s3_credentials_may_be_replaced_meanwhile(trainer, serve, started, tmp_path):
    running, server, file = trainer("plain"), started(Store()), tmp_path / "credentials"
    file.write_text("[default]\naws_access_key_id=expired\naws_secret_access_key=secret\n")
    environment = {name: "" for name in os.environ if name.startswith("AWS_")} | {"no_proxy": "*"}
    environment |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_ENDPOINT_URL": server.url}
    service = serve("--pid", running.pid, "--upload=s3://traces", env=environment)
    service.watching(running.pid)
    file.write_text(file.read_text().replace("expired", "fresh"))
    service.capture("duration=50ms")
    service.err.find("is uploaded")
    assert "Credential=fresh/" in server.authorization


def test_a_window_begins_at_a_set_time(trainer, profbpf):
    running, start = trainer("plain"), round(time.time() + 6, 3)
    options = ["--pid", running.pid, "--duration=100ms", "--start-at"]
    trace = profbpf(*options, start, released=True).trace()
    if "after --start-at" not in str(trace.info["warnings"]):
        assert window_ms(trace) == pytest.approx((1000 * start, 1000 * start + 100), abs=51)
    assert "ms after --start-at" in str(profbpf(*options, start).trace().info["warnings"])


def test_a_pid_that_is_anothers_by_now_is_refused(trainer, profbpf):
    running = trainer("plain")
    ticks = int(Path(f"/proc/{running.pid}/stat").read_text().split()[21])
    session = profbpf("--pid", f"{running.pid}@{ticks - 1}")
    assert session.wait() == 1
    assert "no longer the process" in session.err.text


def test_a_dump_that_cannot_start_is_tried_again(trainer, serve):
    running = trainer("plain")
    service = serve("--pid", running.pid, "--dump-after=1s", "--budget=0%", released=True)
    service.until(lambda now: now.value("steps_total", phase="train"))
    (staging,) = [path for path in service.store.iterdir() if path.is_dir()]
    if subprocess.run(["chattr", "+i", staging]).returncode:
        pytest.skip("a directory cannot be made immutable here")
    try:
        running.suspend()
        service.err.find("cannot make a directory")
    finally:
        subprocess.run(["chattr", "-i", staging], check=True)
    assert "stopped" in (service.stored("stopped") / "dump.txt").read_text()
