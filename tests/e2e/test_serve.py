"""What `serve` watches, and what it says of that."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from processes import patched_bytes
from services import DAEMON, NOBODY, eventually, inner_pid, run


def learned(service, gated):
    """Runs it until the probes that pair labels are out for good, or for now."""
    service.watching(gated.pid)
    while f"pid {gated.pid}: label pairing probes removed" not in service.err.text:
        gated.step()
        service.metrics()


def count(metrics, name, pid, **labels):
    return sum(value for _, value in metrics.matching(name, pid=pid, **labels))


@pytest.mark.matrix
@pytest.mark.parametrize("uprobes", ["auto", "tracefs"])
def test_steps_and_data_wait_are_the_trainers_own(trainer, serve, uprobes):
    gated, twin = (trainer("tenant", "--gated", "--set=fetch=0.02") for _ in "12")
    service = serve("--pid", gated.pid, "--uprobes", uprobes)
    learned(service, gated)
    first = [gated.step() for _ in range(3)]
    before = service.metrics()
    later = [gated.step() for _ in range(20)]
    after = service.metrics()

    def growth(name, **labels):
        return after.value(name, pid=gated.pid, **labels) - before.value(name, **labels)

    assert growth("steps_total", phase="train", user="root", job_id="local", rank=0) == 20
    assert growth("step_duration_seconds_count") == growth(
        "step_duration_seconds_bucket", le="+Inf"
    )
    assert growth("step_duration_seconds_bucket", le=0.01) == 0
    assert 0.4 <= growth("data_wait_seconds_total") <= later[-2]["data"] - first[-2]["data"]
    assert 0 < growth("backward_seconds_total") < growth("step_duration_seconds_sum") - 0.4
    assert after.value("run_queue_seconds_total") >= 0
    assert after.value("lost_events_total") == 0
    service.until(lambda now: now.value("seconds_since_last_step") > 0.5)
    run("promtool", "check", "metrics", input=after.text.encode())
    assert "profbpf" not in Path(f"/proc/{gated.pid}/maps").read_text()

    service.stop()
    assert patched_bytes(gated.pid) == 0
    while (result := twin.step())["count"] < later[-1]["count"]:
        pass
    assert result["loss"] == later[-1]["loss"]


@pytest.mark.matrix
@pytest.mark.parametrize(("loop", "most"), [("many_nodes", 5), ("many_nodes_unlabelled", 2)])
def test_watching_costs_no_hit_for_an_operator_or_a_node(trainer, serve, loop, most):
    gated = trainer(loop, "--gated")
    service = serve("--pid", gated.pid)
    learned(service, gated)
    gated.step()
    before = service.metrics()
    for _ in range(10):
        gated.step()
    after = service.metrics()

    assert after.value("steps_total") - before.value("steps_total") == 10
    assert after.value("probe_hits_total") - before.value("probe_hits_total") == 10 * most
    assert after.value("data_wait_seconds_total") is None


@pytest.mark.long
def test_phases_have_series_of_their_own(trainer, serve):
    gated = trainer("validating", "--gated")
    service = serve("--pid", gated.pid)
    learned(service, gated)
    scrapes = []
    for _ in range(2):
        for _ in range(24):
            gated.step()
            metrics = service.metrics()  # each time, as fetches that follow at once are one step
        scrapes.append(metrics)

    for phase, steps in ("train", 15), ("validation", 9):
        before, after = (metrics.value("steps_total", phase=phase) for metrics in scrapes)
        assert after - before == steps


@pytest.mark.long
@pytest.mark.alone  # other tests' probes hold up the service's forks for longer than its ring lasts
def test_quick_steps_are_not_lost(trainer, serve):
    gated = trainer("plain", "--gated")
    service = serve("--pid", gated.pid, released=True)
    learned(service, gated)
    gated.step()
    before, lines = service.metrics().value("steps_total"), len(gated.out.lines)
    gated.release("\n" * 4999)
    gated.out.until(lambda: len(gated.out.lines) == lines + 5000)
    after = service.metrics()
    assert (after.value("steps_total") - before, after.value("lost_events_total")) == (5000, 0)


@pytest.mark.long
def test_series_end_with_their_process_and_a_reused_pid_starts_anew(
    machine, serve, python, started
):
    node = machine()
    service = serve(on=node)
    first = started(node.start_trainer(python, "tenant", env={"SLURM_JOB_ID": 'a"b\\\n'}))
    pid = inner_pid(first)
    metrics = service.until(lambda now: count(now, "steps_total", pid) > 50)
    assert metrics.value("trainer_info", job_id=r"a\"b\\\\n") == 1
    run("promtool", "check", "metrics", input=metrics.text.encode())

    service.signal_inside(signal.SIGSTOP)
    node.run("kill", "-9", pid)
    first.wait()
    node.run("sh", "-c", f"echo {pid - 1} >/proc/sys/kernel/ns_last_pid")
    second = started(node.start_trainer(python, "tenant", "--gated", f"--set=uid={NOBODY}"))
    assert inner_pid(second) == pid
    service.signal_inside(signal.SIGCONT)
    metrics = service.until(lambda now: now.value("trainer_info", user="nobody"))
    assert 'user="root"' not in metrics.text
    assert metrics.value("steps_total") is None

    service.err.find(rf"pid {pid}: watching \w+ of nobody")
    node.run("kill", "-9", pid)
    service.until(lambda now: not now.pids())


@pytest.mark.long
def test_a_trainer_that_becomes_another_program_is_dropped(trainer, serve):
    gated = trainer("tenant", "--gated")
    service = serve("--pid", gated.pid).watching(gated.pid)
    gated.step("exec")
    service.until(lambda now: not now.pids())
    assert gated.process.returncode is None


@pytest.mark.long
def test_excluded_jobs_are_not_touched(cgroups, trainer, serve):
    private = cgroups("private/inner")
    kept = trainer("tenant", f"--set=cgroups={cgroups('private-not')}")
    excluded = [
        trainer("tenant", f"--set=uid={NOBODY}"),
        trainer("tenant", f"--set=uid={DAEMON}"),
        trainer("tenant", f"--set=cgroups={private}"),
        trainer("tenant", env={"PROFBPF_EXCLUDE": "1"}),
    ]
    path = re.search(r":(/.*/private)/inner", Path(f"/proc/{excluded[2].pid}/cgroup").read_text())[
        1
    ]
    pids = ",".join(str(one.pid) for one in [kept, *excluded])
    service = serve("--pid", pids, f"--exclude-user=nobody,{DAEMON}", "--exclude-cgroup", path)

    assert service.until(lambda now: (now.value("steps_total") or 0) > 20).pids() == {kept.pid}
    assert patched_bytes(kept.pid) > 0
    for one in excluded:
        assert patched_bytes(one.pid) == 0
        assert service.ask(f"/captures?pid={one.pid}", "-XPOST")[0] == 404


@pytest.mark.long
def test_throttled_time_is_the_cgroups(cgroup, trainer, serve):
    running = trainer("tenant", "--set=spin=0.02", f"--set=cgroups={cgroup}")
    free = trainer("tenant")
    service = serve("--pid", f"{running.pid},{free.pid}").watching(running.pid, free.pid)

    def by_the_kernel():
        found = re.search(r"throttled_(time|usec) (\d+)", (cgroup / "cpu.stat").read_text())
        return int(found[2]) / (1e9 if found[1] == "time" else 1e6)

    before = eventually(by_the_kernel)
    metrics = service.until(lambda now: now.value("run_queue_seconds_total", pid=running.pid) > 0.1)
    assert before <= metrics.value("throttled_seconds_total", pid=running.pid) <= by_the_kernel()
    assert metrics.value("throttled_seconds_total", pid=free.pid) != before


def test_jobs_that_share_a_gpu_have_their_own_figures(trainer, serve, profbpf, with_nvml):
    first, second = (trainer("plain").pid for _ in "12")
    nvml = with_nvml((0, first, 3 << 30, 70), (0, second, 1 << 30, 20), (1, second, 5, 0))
    service = serve("--pid", f"{first},{second}", env=nvml)
    metrics = service.until(lambda now: len(now.matching("gpu_memory_bytes")) == 3)

    def figures(pid, gpu):
        names = "gpu_memory_bytes", "gpu_utilization_ratio"
        return [metrics.value(name, pid=pid, gpu=gpu) for name in names]

    assert figures(first, 0) == [3 << 30, 0.7]
    assert figures(second, 0) == [1 << 30, 0.2]
    assert figures(second, 1) == [5, 0]
    listing = profbpf("ps", "--pid", second, env=nvml)
    assert listing.wait() == 0
    assert " 0,1 " in listing.out.text


def test_gpu_figures_come_with_a_driver_that_comes_late(trainer, serve, with_nvml):
    pid = trainer("plain").pid
    nvml = with_nvml((0, pid, 5, 0))
    library = Path(nvml["LD_LIBRARY_PATH"]) / "libnvidia-ml.so.1"
    hidden = library.rename(library.with_suffix(""))
    service = serve("--pid", pid, env=nvml)
    service.err.find("no GPU figures")
    hidden.rename(library)
    service.until(lambda now: now.value("gpu_memory_bytes", pid=pid) == 5)


def test_our_declarations_of_nvml(cuda):
    source = Path(__file__).parents[1] / "cuda/check_nvml.c"
    (header,) = cuda("nvml/**/nvml.h")
    run("cc", "-fsyntax-only", "-isystem", header.parent, "-I", source.parents[2] / "user", source)


@pytest.mark.long
def test_the_launch_rate_comes_from_a_capture(gpu_trainer, serve):
    gated = gpu_trainer()
    service = serve("--pid", gated.pid).watching(gated.pid)
    assert service.metrics().value("gpu_launches_per_second") is None
    capture = service.begin("duration=500ms")
    service.session.pump(gated, until="is stored")
    findings = service.json(f"/captures/{capture}/findings.json")

    launches = sum(row["count"] for row in findings["operators"] if "Launch" in row["name"])
    steps = [step["duration_us"] / 1e6 for step in findings["steps"] if step["counted"]]
    in_a_step = launches / 0.5 * sum(steps) / len(steps)
    usual = service.json("/trainers")["trainers"][0]["step_time_us"] / 1e6
    rate = service.metrics().value("gpu_launches_per_second")
    assert rate == pytest.approx(in_a_step / usual, rel=0.2)
    assert "profbpf" not in Path(f"/proc/{gated.pid}/maps").read_text()


@pytest.mark.long
@pytest.mark.pythons
def test_stacks_are_served_as_pprof(trainer, serve, tmp_path):
    busy = trainer("tenant", "--set=spin=0.05", env={"SLURM_JOB_ID": "77"})
    other = trainer("plain")
    service = serve("--pid", f"{busy.pid},{other.pid}", "--stack-rate=50").watching(busy.pid)
    service.until(lambda now: count(now, "steps_total", busy.pid) > 40)
    scrapes = f"http://127.0.0.1:{service.port}/debug/pprof/profile"

    def pprof(query, *options):
        command = ["go", "tool", "pprof", "-symbolize=none", *options, scrapes + query]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.check_output(command, text=True, env=environment)

    top = pprof("?seconds=100&job=77", "-top", "-unit=s")
    assert "Type: cpu" in top
    assert float(re.search(r"(\S+)s +\S+% +\S+% +\S+s +\S+% +spin$", top, re.M)[1]) >= 1.5
    assert re.search(r"job_id: .*\n.*: 77\n\n", pprof("?job=77", "-tags"))
    assert "spin" not in pprof(f"?pid={other.pid}", "-traces")
    assert service.ask("/debug/pprof/profile?seconds=121")[0] == 400


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--listen=:0"], 2, "beyond loopback needs --token-file"),
        (["--capture-listen=0.0.0.0:0"], 2, "needs --capture-allow"),
        (["--listen=99999"], 2, "takes ADDRESS:PORT"),
        (["--capture-allow=10.0.0.0/33"], 2, "takes addresses or networks"),
        (["--budget=0.5"], 2, "such as 0.5%"),
        (["--max-size=12"], 2, "takes a size"),
        (["--sample-period=1s"], 2, "at least 5s"),
        (["--exclude-user=no such"], 2, "there is no user"),
        (["-o", "s3://bucket"], 2, "give a URL to --upload"),
        (["--wait=3"], 2, "unknown option"),
        (["--token-file=/dev/null"], 1, "at least 16 characters"),
        (["-o", "/tmp"], 1, "anyone may write"),
    ],
)
def test_bad_options(profbpf, machine, options, status, message):
    session = profbpf("serve", *options, prefix=machine().prefix)
    assert session.wait() == status
    assert message in session.err.text
