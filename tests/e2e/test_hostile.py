"""Processes that misbehave, beside a job whose figures must stay exact."""

import itertools
import random
import sys
import threading
from pathlib import Path

import pytest
import shared_memory
from processes import Process
from services import DAEMON, NOBODY
from test_serve import learned

pytestmark = pytest.mark.long

MAPPER = """
import mmap, sys
file = open(sys.argv[1])
kept = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
ballast = mmap.mmap(-1, 1 << 27)  # no small process is taken for a trainer
print(flush=True)
input()
"""


@pytest.fixture
def beside(trainer, serve):
    """Serves those processes and one honest job, which is checked at the end."""
    honest, services = trainer("tenant", "--gated"), []

    def start(*others, options=()):
        pids = ",".join(str(one.pid) for one in (honest, *others))
        services.append(serve("--pid", pids, *options))
        return services[0]

    yield start
    (service,) = services
    learned(service, honest)
    honest.step()
    before = service.metrics().value("steps_total", pid=honest.pid)
    for _ in range(20):
        honest.step()
    after = service.metrics()
    assert after.value("steps_total", pid=honest.pid) == before + 20
    assert after.value("lost_events_total", pid=honest.pid) == 0
    service.stop()


def damaged(original, chance):
    """Its headers and symbols lie at the start, and its section table at the end."""
    data = bytearray(original)
    for _ in range(300):
        data[chance.randrange(64, 1 << 16) * chance.choice([1, -1])] = chance.randrange(256)
    return data


def test_malformed_libraries(beside, started, ask_torch, tmp_path):
    original, chance = Path(ask_torch("library")).with_name("libc10.so"), random.Random(0)
    original, mappers = original.read_bytes(), []
    contents = [b"junk" * 4096, original[:5000], *(damaged(original, chance) for _ in range(4))]
    for number, content in enumerate(contents):
        path = tmp_path / str(number) / "libtorch_cpu.so"
        path.parent.mkdir()
        path.write_bytes(content)
        mappers.append(started(Process([sys.executable, "-c", MAPPER, path])))
        mappers[-1].out.find("\n")
    service = beside(*mappers)

    service.until(lambda now: now.value("watch_failures_total") >= len(mappers))
    rows = {row["pid"]: row["state"] for row in service.json("/trainers")["trainers"]}
    assert {rows[mapper.pid] for mapper in mappers} == {"not watched"}


@pytest.mark.pythons
@pytest.mark.parametrize("frames", ["cyclic", "wild"])
def test_broken_frames(beside, trainer, profbpf, frames):
    broken = trainer("broken_frames", f"--set=frames={frames}")
    service = beside(broken, options=["--stack-rate=100"])
    service.until(lambda now: (now.value("steps_total", pid=broken.pid) or 0) > 20)
    assert service.get("/debug/pprof/profile")

    trace = profbpf("--pid", broken.pid, "--all").trace()
    assert len(trace.steps) == 3
    assert any("(outer frames cut)" in span.name for span in trace.spans)
    options = "-v", "--all", "--inject=always", "--active=50"
    session = profbpf("--pid", broken.pid, *options, expected="agent")
    assert len(session.trace().steps) == 50
    assert "the agent may read stacks" in session.err.text
    dump = profbpf("dump", "--pid", broken.pid)
    assert dump.wait() == 0
    assert 1 <= dump.out.text.count("train_below_a_broken_frame") < 10
    assert {"cyclic": "(outer frames cut)", "wild": "(unreadable frame)"}[frames] in dump.out.text


def test_a_trainer_that_is_costly_to_read_loses_only_its_own_records(beside, trainer):
    costly = trainer("costly_to_read", "--pause=0")
    service = beside(costly)

    def lost(metrics):
        return metrics.value("lost_events_total", pid=costly.pid) or 0

    first = lost(service.until(lost))
    service.until(lambda now: lost(now) > first + 1000)  # it goes on, and is no burst at the start


def test_a_trainer_that_keeps_writing_over_the_agents_memory(beside, trainer):
    vandal = trainer("tenant", "--set=spin=0.01")
    service = beside(vandal, options=["--inject=always"]).watching(vandal.pid)
    service.capture(f"pid={vandal.pid}&duration=50ms")
    done, chance = threading.Event(), random.Random(0)

    def scribble(memory):
        """The ring, and the start of each chunk."""
        places = [*range(shared_memory.RING, 8192, 8)]
        places += range(shared_memory.CHUNKS, shared_memory.GPU_RING, shared_memory.CHUNK_BYTES)
        for at in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(places)):
            at += chance.randrange(200)
            memory[at : at + 4] = chance.randbytes(4)

    with shared_memory.open_memory(vandal.pid) as memory:
        scribbler = threading.Thread(target=scribble, args=[memory])
        scribbler.start()
        try:
            capture = service.capture(f"pid={vandal.pid}&duration=1s")
        finally:
            done.set()
            scribbler.join()
    assert b"lost" in service.get(f"/captures/{capture['id']}/log.txt")


def test_a_job_cannot_join_another_users_by_its_environment(trainer, serve):
    job = {"SLURM_JOB_ID": "7", "WORLD_SIZE": "2", "MASTER_ADDR": "first", "MASTER_PORT": "1"}
    owner, impostor = (
        trainer("tenant", f"--set=uid={uid}", env=job | {"RANK": str(rank)})
        for rank, uid in enumerate([DAEMON, NOBODY])
    )
    service = serve("--pid", f"{owner.pid},{impostor.pid}").watching(owner.pid, impostor.pid)

    capture = service.capture(f"pid={impostor.pid}&duration=50ms")
    assert capture["trainers"] == [{"pid": impostor.pid, "rank": 1}]
    assert service.metrics().value("trainer_info", user="daemon", job_id=7) == 1
