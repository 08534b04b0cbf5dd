"""Jobs are known however they were started, and whatever they have done to their environment."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from jobs import labels
from processes import BARE_ENVIRONMENT, TRAINERS, Process, Trainer, spawn, trainer_command
from services import eventually

HOWS = ["spawn", "fork", "forkserver", "lightning"]


def command(python, how, tmp_path, *options):
    return [python, "-B", TRAINERS / "launchers.py", how, tmp_path / f"meeting-{how}", *options]


@pytest.fixture
def job(python, started, tmp_path):
    """The process has `ranks`, with the pid of each, and `workers`."""

    def start(how, *options, env=None):
        environment = BARE_ENVIRONMENT | (env or {})
        process = started(Process(command(python, how, tmp_path, *options), env=environment))
        process.out.until(lambda: process.out.text.count("ready") == 2)
        said = re.findall(r"ready (.*)", process.out.text)  # gloo may print too
        lines = sorted(map(str.split, said), key=lambda line: line[1])
        process.ranks = [int(line[0]) for line in lines]
        process.workers = [int(line[2]) for line in lines if line[2:]]
        return process

    return start


@pytest.fixture
def listing(profbpf):
    def run(*pids):
        session = profbpf("ps", "-v", "--format=json", "--pid", ",".join(map(str, pids)))
        assert session.wait() == 0, session.err.text
        run.log = session.err.text
        return json.loads(session.out.text)["trainers"]

    return run


def by_rank(traces):
    return sorted(traces, key=lambda trace: trace.json["distributedInfo"]["rank"])


def pid_of(trace):
    return trace.steps[0].tid


@pytest.mark.long
@pytest.mark.matrix
@pytest.mark.parametrize("how", HOWS)
def test_the_parent_means_its_ranks_in_every_command(job, profbpf, listing, serve, how):
    parent = job(how, "workers")
    session = profbpf("--pid", parent.pid, "--active=8", released=True)
    traces = by_rank(session.traces())

    assert list(map(pid_of, traces)) == parent.ranks
    assert [trace.json["distributedInfo"]["world_size"] for trace in traces] == [2, 2]
    assert labels(traces[0]) == labels(traces[1])
    assert [{span.tid for span in trace.named("aten::erf")} for trace in traces] == [
        {worker} for worker in parent.workers
    ]
    assert "Across the ranks" in session.out.text
    assert pid_of(profbpf("--pid", parent.pid, "--ranks=1").trace()) == parent.ranks[1]

    dump = profbpf("dump", "--pid", parent.pid)
    assert dump.wait() == 0
    assert re.findall(r"^pid (\d+), rank (\d)$", dump.out.text, re.M) == [
        (str(pid), str(rank)) for rank, pid in enumerate(parent.ranks)
    ]
    doctor = profbpf("doctor", "--pid", parent.pid)
    assert doctor.wait() == 0
    assert list(map(int, re.findall(r"pid (\d+) has loaded", doctor.out.text))) == parent.ranks

    rows = listing(parent.pid)
    assert [(row["pid"], row["rank"], row["world_size"]) for row in rows] == [
        (pid, rank, 2) for rank, pid in enumerate(parent.ranks)
    ]
    assert rows[0]["job_id"] == rows[1]["job_id"] != "local"
    assert all(worker in row["workers"] for worker, row in zip(parent.workers, rows))

    service = serve("--pid", parent.pid, released=True).watching(*parent.ranks)
    eventually(lambda: len(service.json(f"/trainers?pid={parent.pid}")["trainers"]) == 2)
    assert service.capture(f"pid={parent.pid}&duration=50ms")["trainers"] == [
        {"pid": pid, "rank": rank} for rank, pid in enumerate(parent.ranks)
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("how", "options"), [*((how, []) for how in HOWS), ("spawn", ["--ranks=1"])]
)
def test_a_launched_script_that_starts_its_own_ranks(profbpf, python, tmp_path, how, options):
    script = command(python, how, tmp_path, "short")
    traces = by_rank(profbpf("record", *options, "--", *script, released=True).traces())

    assert [t.json["distributedInfo"]["rank"] for t in traces] == ([1] if options else [0, 1])
    assert labels(traces[0]) == labels(traces[-1])
    assert [len(step) for step in labels(traces[0])] == [1, 1, 1]


@pytest.mark.pythons
@pytest.mark.matrix
def test_the_group_wins_over_variables_that_were_inherited(job, profbpf):
    parent = job("fork", env={"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "RANK": "0"})
    traces = by_rank(profbpf("--pid", parent.pid, released=True).traces())
    assert list(map(pid_of, traces)) == parent.ranks


@pytest.mark.long
def test_ranks_that_are_unknown_are_not_called_rank_0(job, profbpf, listing):
    parent = job("fork", "ungrouped")
    traces = profbpf("--pid", parent.pid, "--name={rank}-{pid}.json", released=True).traces()

    assert {trace.path.name for trace in traces} == {f"unknown-{pid}.json" for pid in parent.ranks}
    assert not any("distributedInfo" in trace.json for trace in traces)
    rows = eventually(lambda: len(found := listing(parent.pid)) == 2 and found)
    assert [row["rank"] for row in rows] == [None, None]


@pytest.mark.long
def test_a_worker_is_no_rank_and_a_parent_can_be_had_alone(job, profbpf):
    parent = job("lightning", "workers", env={"RANK": "0"})
    worker = profbpf("dump", "--pid", parent.workers[1])
    assert worker.wait() == 0
    assert not re.search(r"rank \d", worker.out.text)
    assert pid_of(profbpf("--pid", parent.pid, "--without-children").trace()) == parent.pid


def test_a_trainer_without_steps_is_not_pointed_to_its_workers(trainer, profbpf):
    gated = trainer("decoding", "--gated")
    session = profbpf("--pid", gated.pid, "--step-timeout=200ms")
    assert session.wait() == 0
    assert "no step seen yet" in session.err.text
    assert "try --pid" not in session.err.text


JOB = {"RANK": "3", "WORLD_SIZE": "4", "SLURM_JOB_ID": "77"}


@pytest.mark.pythons
def test_a_title_hides_neither_the_rank_nor_the_opt_out(trainer, listing, profbpf):
    private = trainer("retitled", env=JOB | {"PROFBPF_EXCLUDE": "1"})
    assert b"RANK" not in Path(f"/proc/{private.pid}/environ").read_bytes()
    (row,) = listing(private.pid)

    assert (row["state"], row["rank"], row["job_id"]) == ("excluded", 3, "77")
    assert "probes: placing" not in listing.log
    trace = profbpf("--pid", private.pid, "--name={env:SLURM_JOB_ID}-{rank}.json").trace()
    assert trace.path.name == "77-3.json"


def test_an_environment_that_cannot_be_read_is_not_probed_unasked(trainer, listing, profbpf):
    unknown = trainer("retitled", "--set=environment=cleared", env=JOB)
    (row,) = listing(unknown.pid)

    assert (row["state"], row["rank"], row["job_id"]) == ("not watched", None, None)
    assert "its environment cannot be read" in listing.log
    assert "probes: placing" not in listing.log
    assert len(profbpf("--pid", unknown.pid).trace().steps) == 3


def test_a_job_can_opt_out_while_it_runs(trainer, serve):
    gated = trainer("opting_out", "--gated")
    service = serve("--pid", gated.pid).watching(gated.pid)
    gated.step("opt-out")
    service.err.find(f"pid {gated.pid}: no longer watched")
    assert service.metrics().pids() == set()


def with_python_in_another_file(python, tmp_path, how):
    """A command prefix that leaves no file with CPython's usual names in charge."""
    maps = subprocess.check_output([python, "-c", "print(open('/proc/self/maps').read())"])
    paths = [line.split()[-1] for line in maps.decode().splitlines() if "/" in line]
    if how == "loader":
        return [next(path for path in paths if "/ld-" in path)]
    shared = next((path for path in paths if "/libpython3" in path), None)
    if not shared:
        pytest.skip("this Python has no libpython to rename")
    return ["env", f"LD_PRELOAD={shutil.copy(shared, tmp_path / 'libinterpreter.so')}"]


@pytest.mark.pythons
@pytest.mark.parametrize("how", ["loader", "renamed"])
def test_python_is_found_by_its_symbols(python, started, profbpf, tmp_path, how):
    prefix = with_python_in_another_file(python, tmp_path, how)
    command = trainer_command(python, "plain", prefix=prefix)
    running = started(Trainer(spawn(command, env=BARE_ENVIRONMENT))).wait_until_ready()
    trace = profbpf("--pid", running.pid, "--with-stack").trace()

    assert all("loops.py" in span.args["Call stack"] for span in trace.named("aten::sgn"))
    assert trace.named("aten::sgn")
    assert not re.search("Python|garbage", str(trace.info["not_measured"]))
    dump = profbpf("dump", "--pid", running.pid)
    assert dump.wait() == 0
    assert "run.py" in dump.out.text


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(7)", 7), ("os.abort()", 134), ("pass", 0)]
)
def test_a_launched_command_keeps_its_failing_status(profbpf, python, ending, status):
    script = "import os, sys, time, torch\nw = torch.ones(1, requires_grad=True)\n"
    script += "while not any(name.endswith('.json') for name in os.listdir()):\n"
    script += f"    (w * 2).backward(); time.sleep(0.01)\n{ending}"
    assert profbpf("record", "--step=backward", "--", python, "-c", script).wait() == status


def test_so_does_one_that_fails_before_it_has_torch(profbpf):
    assert profbpf("record", "--", "sh", "-c", "exit 9").wait() == 9
    assert profbpf("record", "--", "true").wait() == 1
