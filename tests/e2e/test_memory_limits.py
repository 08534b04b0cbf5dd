"""Jobs near their cgroup's memory limit. They must live, and the trace must say what it lacks."""

import re
from pathlib import Path

import pytest
from processes import children
from services import eventually
from traces import Trace, whole

pytestmark = pytest.mark.long

MB = 1 << 20
NEAR = "too near its cgroup's memory limit"
WITHOUT_CGROUPS = [
    "unshare",
    "-m",
    "sh",
    "-c",
    'mount -t tmpfs none /sys/fs/cgroup; exec "$@"',
    "-",
]


@pytest.fixture
def ranks(trainer, memory_cgroup):
    """Eight trainers in cgroups of their own below one limit. Their full probes take 48 MB."""

    def start(megabytes):
        job = [trainer("plain", "--pause=0.05") for _ in range(8)]
        for number, rank in enumerate(job):
            memory_cgroup(rank.pid, megabytes * MB, f"rank{number}")
        return job

    return start


def pids(job):
    return ",".join(str(rank.pid) for rank in job)


def check_alive(job, memory_cgroup):
    assert not any(rank.out.ended for rank in job)
    assert memory_cgroup.kills() == 0


@pytest.mark.parametrize("options", [[], ["--all-operators", "--all"]], ids=str)
def test_ranks_that_share_a_limit_are_narrowed(ranks, profbpf, memory_cgroup, options):
    job = ranks(40)
    traces = profbpf("--pid", pids(job), *options, released=True).traces()

    check_alive(job, memory_cgroup)
    assert [whole(trace) for trace in traces] == [True] * 8
    assert any(NEAR in str(trace.info["not_measured"]) for trace in traces)


def test_several_profbpfs_share_the_room(ranks, profbpf, memory_cgroup):
    job = ranks(40)
    sessions = [profbpf("--pid", rank.pid, "--active=20", released=True) for rank in job]
    traces = [session.trace() for session in sessions]

    check_alive(job, memory_cgroup)
    assert sum(NEAR in str(trace.info["not_measured"]) for trace in traces) >= 4


def test_serves_own_captures_keep_within_it(trainer, serve, memory_cgroup):
    env = {"WORLD_SIZE": "4", "MASTER_ADDR": "first", "MASTER_PORT": "1"}
    job = [trainer("plain", env=env | {"RANK": rank}) for rank in "0123"]
    for rank in job:
        memory_cgroup(rank.pid, 24 * MB)
    often = ["--budget=100%", "--sample-period=5s", "--duration=200ms"]
    service = serve("--pid", pids(job), *often, released=True)
    paths = list(service.stored("periodic").glob("*.pt.trace.json.gz"))

    check_alive(job, memory_cgroup)
    assert [NEAR in str(Trace(path).info["not_measured"]) for path in paths] == [True] * 4


def test_workers_count_too(trainer, profbpf, memory_cgroup):
    running = trainer("decoding_by_twelve")
    for pid in running.pid, *children(running.pid):
        memory_cgroup(pid, 60 * MB)
    trace = profbpf("--pid", running.pid, "--all-workers", released=True).trace()

    check_alive([running], memory_cgroup)
    assert re.search(f"DataLoader workers[^']*{NEAR}", " ".join(trace.info["not_measured"]))


def test_profbpf_below_the_same_limit_takes_less(ranks, profbpf, memory_cgroup):
    job = ranks(130)
    enter = ["sh", "-c", 'echo 0 >"$0" && exec "$@"', memory_cgroup.path / "rank0/cgroup.procs"]
    traces = profbpf("--pid", pids(job), prefix=enter, released=True).traces()

    check_alive(job, memory_cgroup)
    assert [whole(trace) for trace in traces] == [True] * 8


def test_a_window_ends_when_the_room_runs_out(trainer, profbpf, memory_cgroup):
    running = trainer("plain")
    memory_cgroup(running.pid, 100 * MB)
    session = profbpf("--pid", running.pid, "--active=100000")
    session.err.find("step 2: active")
    memory_cgroup.leave_room(6 * MB)

    assert NEAR in str(session.trace().info["warnings"])
    check_alive([running], memory_cgroup)


@pytest.mark.parametrize("own_namespace", [[], ["unshare", "--cgroup"]], ids=str)
def test_a_limit_is_read_through_the_trainers_view(trainer, profbpf, memory_cgroup, own_namespace):
    running = trainer("plain")
    for room, is_narrowed in (1024 * MB, False), (20 * MB, True):
        memory_cgroup(running.pid, room)
        prefix = [*own_namespace, *WITHOUT_CGROUPS]
        trace = profbpf("--pid", running.pid, prefix=prefix, released=True).trace()
        assert (NEAR in str(trace.info["not_measured"])) == is_narrowed
        assert "cannot be seen" not in str(trace.info)


def test_a_limit_that_nobody_can_see_gets_the_least(trainer, profbpf, memory_cgroup):
    running = trainer("decoding", prefix=WITHOUT_CGROUPS)
    memory_cgroup(running.pid, 1024 * MB)
    options = "--pid", running.pid, "--inject=always"
    session = profbpf(*options, prefix=WITHOUT_CGROUPS, released=True)
    trace = session.trace()

    assert whole(trace)
    unseen = [line for line in trace.info["not_measured"] if "limit cannot be seen" in line]
    assert ["DataLoader workers" in line for line in sorted(unseen)] == [False, True]
    assert "profbpf" not in Path(f"/proc/{running.pid}/maps").read_text()


def test_profbpf_is_killed_before_a_command_that_it_starts(profbpf, python):
    script = "import torch; print(open('/proc/self/oom_score_adj').read()); input()"
    session = profbpf("record", "--", python, "-uc", script)
    assert int(session.out.find(r"(-?\d+)\n")[1]) == int(
        Path("/proc/self/oom_score_adj").read_text()
    )
    eventually(lambda: Path(f"/proc/{session.pid}/oom_score_adj").read_text() == "1000\n")


GROWING = """
import sys, time, torch
weight, kept = torch.ones(1, requires_grad=True), []
print("loaded", flush=True)
for megabytes in map(int, sys.stdin):
    for _ in range(megabytes):
        kept.append(b"x" * 2**20)
        time.sleep(0.005)
    print("grown", flush=True)
"""


def test_profbpf_makes_way_for_a_job_that_it_has_started(profbpf, python, memory_cgroup, trainer):
    """They share a limit. The job grows until only a little more than profbpf's least is left."""
    memory_cgroup(trainer("plain", "--gated").pid, 2048 * MB)
    enter = ["sh", "-c", 'echo 0 >"$0" && exec "$@"', memory_cgroup.path / "inner/cgroup.procs"]
    session = profbpf("record", "--", python, "-c", GROWING, prefix=enter, released=True)
    session.out.find("loaded")
    session.err.find("attached to")
    memory_cgroup.leave_room(200 * MB)
    session.process.stdin.write(b"205\n")
    session.process.stdin.close()

    assert session.wait() == 1
    assert "grown" in session.out.text
    assert NEAR in session.err.text
    assert memory_cgroup.kills() == 0


def test_all_ranks_get_an_agent_or_none_does(ranks, profbpf, memory_cgroup):
    job = ranks(360)
    enter = ["sh", "-c", 'echo 0 >"$0" && exec "$@"', memory_cgroup.path / "rank0/cgroup.procs"]
    options = "--pid", pids(job), "--inject=always"
    traces = profbpf(*options, prefix=enter, released=True).traces()

    check_alive(job, memory_cgroup)
    assert [trace.info["operator_source"] for trace in traces] == ["probe"] * 8
