"""What is said of a DataLoader's workers, on made-up traces in which every state is known."""

import pytest
from made_up import span, step, write

STEP, WAIT = 20_000, 16_000
FETCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
POLLING = "blocked on a poll of pipes or sockets"


@pytest.fixture
def with_workers(report, tmp_path):
    """Each worker is its states, which take equal shares of every step."""

    def run(*workers):
        events = []
        for begin in range(0, 5 * STEP, STEP):
            events += [
                step(begin // STEP, begin, STEP),
                span(FETCH, begin, WAIT, "user_annotation"),
            ]
            events.append(span(POLLING, begin, WAIT, "thread_state", Thread=7))
            for tid, states in enumerate(workers, 20):
                share = STEP // len(states)
                for n, state in enumerate(states):
                    events.append(span(state, begin + n * share, share, "thread_state", Thread=tid))
        for tid in range(20, 20 + len(workers)):
            name = {"name": f"thread {tid}: state (DataLoader worker {tid})"}
            events.append({"ph": "M", "name": "thread_name", "tid": tid + 2**22, "args": name})
        return report(write(tmp_path / "t.json", events, profbpf={"loop_thread": 7}))

    return run


@pytest.mark.parametrize(
    ("workers", "said"),
    [
        ([["running"], ["running"]], "2 workers at 100% CPU; try more workers"),
        ([["running"], [POLLING]], "1 worker at 100% CPU; try more workers"),
        ([["running", "runnable"]], "1 worker at 50% CPU; they wait for a CPU"),
        ([["running", "blocked on a file"]], "1 worker at 50% CPU; they wait too"),
    ],
)
def test_advice_follows_the_workers_states(with_workers, workers, said):
    (finding,) = with_workers(*workers)["findings"]

    assert finding["cost_us_per_step"] == WAIT
    assert said in finding["text"]
    assert "persistent_workers" not in finding["text"]


def test_a_worker_that_profbpf_held_up_is_not_blamed(with_workers):
    found = with_workers(["runnable, behind profbpf", "running"])
    (finding,) = found["findings"]

    assert found["behind_profbpf_us"] == STEP / 2
    assert finding["cost_us_per_step"] == WAIT - STEP / 2
    assert "1 worker at 100% CPU" in finding["text"]
