"""`profbpf dump` on jobs that hang."""

import re
from pathlib import Path

import pytest
from jobs import Job, torchrun
from processes import TRAINERS, Process, wait_until

pytestmark = pytest.mark.long


def dump(profbpf, pid):
    session = profbpf("dump", "--pid", pid)
    assert session.wait() == 0, session.err.text
    return session.out.text


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("collective", "said"),
    [
        ("backward", "waits in backward, for the gradients' all_reduce"),
        ("barrier", "waits in barrier"),
        ("asynchronous", "is blocked on a lock"),
    ],
)
def test_the_rank_that_has_not_arrived(profbpf, python, started, collective, said):
    job = started(Job(torchrun(python, f"--set=collective={collective}", loop="hanging")))
    job.out.until(lambda: job.out.text.count("stuck") == 2)
    settled = re.compile(f"rank 0 {said}.*\nrank 1 has not arrived: it is blocked on a lock.* #")
    dumps = []
    wait_until(lambda: dumps.append(dump(profbpf, job.pid)) or settled.search(dumps[-1]))
    text = dumps[-1]

    lines = (TRAINERS / "ranks.py").read_text().splitlines()
    (line,) = [number for number, each in enumerate(lines, 1) if "it hangs here" in each]
    ahead, behind = map(int, re.findall(r"^rank .*, step = 7; .* is #(\d+)$", text, re.M))
    assert ahead == behind + 1 > 7
    assert f"rank 1 has not arrived: it is blocked on a lock or a queue at ranks.py:{line}" in text
    assert f"ranks.py({line}): hanging" in text


SCRIPT = """
import sys, threading, time, torch
def nap(): time.sleep(1000)
for _ in range(3): threading.Thread(target=nap, daemon=True).start()
def train(batch_idx, name): print(flush=True); sys.stdin.read(1)
for epoch in range(70000, 70001): train(0, 5)
"""


@pytest.mark.pythons
def test_threads_and_counters_without_stopping_it(profbpf, python, started):
    process = started(Process([python, "-c", SCRIPT]))
    process.out.find("\n")
    wait_until(lambda: "and 2 more: blocked on a sleep" in dump(profbpf, process.pid))
    wait_until(lambda: "pipe" in dump(profbpf, process.pid))

    def switches():
        return re.findall(r"ctxt_switches.*", Path(f"/proc/{process.pid}/status").read_text())

    before, text = switches(), dump(profbpf, process.pid)
    assert switches() == before
    assert "<string>(3): nap" in text
    assert (
        "blocked on a pipe or a socket\n    <string>(5): train\n    <string>(6): <module>" in text
    )
    assert text.endswith("a socket, batch_idx = 0, epoch = 70000\n")


def test_a_busy_trainers_stack_is_seldom_torn(trainer, profbpf):
    busy = trainer("plain", "--pause", 0)
    texts = [dump(profbpf, busy.pid) for _ in range(200)]
    whole = [re.search(r"run.py\(\d+\): <module>", t) and "unreadable" not in t for t in texts]
    assert whole.count(True) >= 190


def test_no_rank_of_a_running_job_is_called_late(profbpf, python, started):
    job = started(Job(torchrun(python, "--set=lag=0.1", "--pause=0")))
    texts = []
    wait_until(lambda: texts.append(dump(profbpf, job.pid)) or "".join(texts).count("waits in") > 5)

    assert "has not arrived" not in "".join(texts)
    assert "the job is running" in "".join(texts)
