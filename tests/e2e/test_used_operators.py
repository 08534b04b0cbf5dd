"""--only-used-operators: the same trace from far fewer probes, or one that says what it lacks."""

import json
import re

import pytest
from processes import children, patched_bytes, wait_until
from test_readers import PROBLEMS, ask_perfetto

OPTION = "--only-used-operators"
WINDOW = ["--wait", 0, "--warmup", 1, "--active", 3]
NOTE = f"operators that the trainer had not run when it was probed ({OPTION})"

pytestmark = pytest.mark.matrix


@pytest.fixture
def armed(profbpf):
    """A gated trainer that is held inside its window, with one step recorded."""

    def start(gated, *options):
        session = profbpf("-v", "--pid", gated.pid, *WINDOW, *options).attached()
        session.drive(gated, range(2), armed_for={1})
        return session

    return start


@pytest.mark.parametrize("method", ["auto", "tracefs"])
def test_it_records_the_same_from_a_tenth_of_the_probes(trainer, armed, method):
    def capture(directory, *options):
        gated = trainer("transformer", "--gated")
        session = armed(gated, "--record-shapes", "--uprobes", method, "-o", directory, *options)
        breakpoints = patched_bytes(gated.pid)
        session.drive(gated, range(2, 5))
        trace = session.trace()
        assert patched_bytes(gated.pid) == 0
        return trace, breakpoints

    (full, many), (lean, few) = capture("full"), capture("lean", OPTION)

    assert 0 < few < many / 10
    assert len(lean.steps) == 3
    assert [s.operator_tree() for s in lean.steps] == [s.operator_tree() for s in full.steps]
    assert f"{NOTE}; none has run since" in lean.info["not_measured"]
    assert OPTION not in str([lean.info["warnings"], full.info])


@pytest.mark.parametrize(
    ("count", "pattern"), [(1, "missing: aten::acos$"), (24, r"(aten::\w+,? ){20}and \d+ more$")]
)
def test_operators_that_first_run_in_the_window_are_named(trainer, armed, report, count, pattern):
    gated = trainer("with_novelties", "--gated")
    session = armed(gated, OPTION)
    gated.step(count)
    session.drive(gated, range(3, 5))
    trace = session.trace()

    assert not any(step.named("aten::acos") for step in trace.steps)
    assert NOTE in trace.info["not_measured"]
    (warning,) = (line for line in trace.info["warnings"] if OPTION in line)
    assert re.search(pattern, warning)
    assert warning in session.err.text
    assert warning in report(session.file("Trace"))["warnings"]


def test_the_next_window_has_them(trainer, profbpf):
    gated = trainer("with_novelties", "--gated")
    cycles = ["--wait=0", "--warmup=0", "--active=2", "--repeat=2"]
    session = profbpf("-v", "--pid", gated.pid, OPTION, *cycles).attached()
    session.probes_are("window", "placed")

    def steps_to_the_end():
        gated.step(1)
        return session.err.ended

    wait_until(steps_to_the_end)
    first, second = session.traces()

    assert "missing: aten::acos" in str(first.info["warnings"])
    assert [len(step.named("aten::acos")) for step in second.steps] == [1, 1]
    assert OPTION not in str(second.info["warnings"])


def test_perfettos_and_merged_files_keep_the_warning(trainer, armed, profbpf, tmp_path):
    gated = trainer("with_novelties", "--gated")
    session = armed(gated, OPTION, "--to=chrome,perfetto")
    gated.step(1)
    session.drive(gated, range(3, 5))
    assert profbpf("merge", session.trace().path, "-o", "merged.json").wait() == 0
    assert profbpf("convert", "merged.json", "--to=perfetto", "-o", "merged.pftrace").wait() == 0

    (rank,) = json.loads((tmp_path / "merged.json").read_text())["profbpf"]["merged"]
    assert "missing: aten::acos" in str(rank["warnings"])
    notes = "select count(*) from args where string_value like '%missing: aten::acos%'"
    for path in session.file("Perfetto trace"), tmp_path / "merged.pftrace":
        assert ask_perfetto(path, PROBLEMS, notes) == [0, 1]


def test_a_trainer_that_dies_leaves_the_question_open(trainer, armed):
    gated = trainer("with_novelties", "--gated")
    session = armed(gated, OPTION)
    gated.step()
    session.err.find("step 2 began")
    gated.end()
    trace = session.trace()

    assert NOTE in trace.info["not_measured"]
    assert "ended before profbpf could tell" in str(trace.info["warnings"])


@pytest.mark.agent
def test_the_agent_misses_nothing_and_says_nothing(trainer, armed):
    gated = trainer("with_novelties", "--gated")
    session = armed(gated, OPTION)
    gated.step(1)
    session.drive(gated, range(3, 5))
    trace = session.trace()

    assert any(step.named("aten::acos") for step in trace.steps)
    assert OPTION not in str(trace.info)


def test_workers_have_all_their_operators_probed(trainer, armed):
    gated = trainer("decoding", "--gated")
    session = armed(gated, OPTION)

    workers = children(gated.pid)
    assert len(workers) == 2
    assert all(patched_bytes(pid) > 10 * patched_bytes(gated.pid) for pid in workers)
    session.drive(gated, range(2, 5))
    assert len(session.trace().steps) == 3


def test_it_is_refused_for_a_trainer_that_has_yet_to_start(profbpf):
    session = profbpf("record", OPTION, "--", "true")

    assert session.wait() == 2
    assert "needs --pid" in session.err.text
