"""Where traces go, and whose they are."""

import re
import socket

from processes import SOMEONE


def test_files_have_tensorboards_names_and_belong_to_the_caller(trainer, record, their_directory):
    gated = trainer("plain", "--gated")
    trace = record(gated, "-o", their_directory / "new/logs", env=SOMEONE).trace()

    assert list(trace.path.parent.iterdir()) == [trace.path]
    name = rf"{re.escape(socket.gethostname())}_{gated.pid}\.\d{{19}}\.pt\.trace\.json"
    assert re.fullmatch(name, trace.path.name)
    for path in (trace.path, trace.path.parent, trace.path.parent.parent):
        assert (path.stat().st_uid, path.stat().st_gid) == (65534, 65534)
    assert set(trace.info) >= {
        "version",
        "format",
        "operator_source",
        "step_rule",
        "lost_events",
        "failed_reads",
        "partial",
        "overhead_percent",
        "not_measured",
    }
    assert (trace.info["format"], trace.info["operator_source"]) == (1, "probe")


def test_gzip_worker_name_and_an_exact_path(trainer, record, tmp_path):
    gated = trainer("plain", "--gated")
    packed = record(gated, "--gzip", "--worker_name", "rank0").trace()
    assert re.fullmatch(r"rank0\.\d+\.pt\.trace\.json\.gz", packed.path.name)
    assert packed.path.read_bytes()[:2] == b"\x1f\x8b"
    assert len(packed.steps) == 3

    named = record(gated, "--name", "t{step}.json.gz").trace()
    assert named.path.read_bytes()[:2] == b"\x1f\x8b"

    (tmp_path / "exact.json").write_text("an older trace")
    quiet = record(gated, "--json-trace-path", "exact.json", "--quiet")
    assert quiet.wait() == 0
    assert quiet.out.text == "./exact.json\n"
    assert "ProfilerStep#1" in (tmp_path / "exact.json").read_text()


def test_a_write_that_fails_leaves_the_old_file_and_no_other(trainer, record, tmp_path):
    script = """
        mount -t tmpfs -o size=1100k none /mnt && echo old >/mnt/t.json
        "$@"; echo $? $(ls -A /mnt) $(cat /mnt/t.json)
    """
    prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    gated = trainer("transformer", "--gated")
    session = record(gated, "--json-trace-path", "/mnt/t.json", active=10, prefix=prefix)
    session.wait()

    assert session.out.text.endswith("\n1 t.json old\n")
    assert "aten::addmm" in session.out.text
    assert "10 steps: median" in session.out.text
    assert "cannot write /mnt/t.json: No space left" in session.err.text


def test_a_file_that_does_not_fit_leaves_its_room_to_the_others(trainer, record):
    script = 'mount -t tmpfs -o size=1100k none /mnt && "$@"; echo $? $(ls -A /mnt)'
    prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    options = "-o", "/mnt", "--name=t", "--to=chrome,pprof"
    session = record(trainer("transformer", "--gated"), *options, active=10, prefix=prefix)
    session.wait()
    assert session.out.text.endswith("pprof profile: /mnt/t.pb.gz\n1 t.pb.gz\n")


def test_a_launched_command_runs_as_the_caller(profbpf, their_directory):
    command = ["sh", "-c", "id -u; id -G; grep SigBlk /proc/self/status"]
    session = profbpf("record", "-o", their_directory, "--", *command, env=SOMEONE)

    assert session.wait() == 1
    assert session.out.text.split() == ["65534", "65534", "SigBlk:", "0" * 16]
    assert "exited with status 0 before importing torch" in session.err.text
