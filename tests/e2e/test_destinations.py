"""File names from templates, uploads and --on-trace-ready."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import private_network
import pytest
from manual import documented
from processes import SOMEONE, Process, wait_until
from servers import Store
from traces import Trace, whole

NO_PROXY = {"no_proxy": "*"}


def test_recis(trainer, profbpf):
    gated = trainer("plain", "--gated", env={"APP_ID": "app7"})
    session = profbpf("-v", *documented("--warmup 48", gated.pid)).attached()
    session.drive(gated, range(201), armed_for={49, 99, 149, 199})
    traces = session.traces()

    names = [f"timelines/app7-timeline-{step}.json" for step in (50, 100, 150, 200)]
    assert [trace.path for trace in traces] == [session.directory / name for name in names]
    assert [trace.step_numbers for trace in traces] == [[49], [99], [149], [199]]
    for key in "record_shapes", "profile_memory", "with_stack", "with_flops":
        assert traces[-1].json[key] == 1


def test_a_long_warmup_is_not_probed(trainer, profbpf):
    session = profbpf(
        "-v", "--pid", trainer("plain", "--pause=0.1").pid, "--warmup=48", "--active=1"
    )
    session.trace()
    before_probes = session.err.text.partition("operator probes: placing")[0]
    assert "step 24 began" in before_probes


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("", "local-4.json"),
        ("../../out/x", "_._.._out_x-4.json"),
        ("-rf $(id)\n", "_rf___id__-4.json"),
    ],
)
def test_the_trainers_text_stays_in_the_name(trainer, record, tmp_path, value, name):
    gated = trainer("plain", "--gated", env={"APP_ID": value})
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / name).symlink_to(tmp_path / "elsewhere")
    trace = record(gated, "-o", "logs", "--name", "{env:APP_ID:local}-{step}.json").trace()

    assert trace.path == tmp_path / "logs" / name.replace(".json", ".1.json")
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_a_command_runs_as_the_caller_and_gets_the_path_as_data(trainer, record, their_directory):
    hostile = their_directory / "a b'; touch planted; $(touch planted) \"`touch planted`"
    options = ["-o", hostile, "--on-trace-ready", "id -u >&2; printf '<%s>'"]
    session = record(trainer("plain", "--gated"), *options, env=SOMEONE)
    assert session.wait() == 0

    (path,) = hostile.iterdir()
    assert f"65534\n<{path}>" in session.err.text
    assert not (session.directory / "planted").exists()


def test_a_command_that_fails_leaves_the_file(trainer, profbpf, tmp_path):
    arguments = documented("--on-trace-ready", trainer("plain").pid)
    failing = profbpf(*arguments)
    assert failing.wait() == 1
    assert f"exited with status 1; the file is ./{failing.file('Trace').name}" in failing.err.text
    assert whole(Trace(failing.file("Trace")))

    (tmp_path / "archive").mkdir()
    trace = profbpf(*arguments).trace()
    assert (tmp_path / "archive" / trace.path.name).read_bytes() == trace.path.read_bytes()


def test_a_put_is_tried_again_and_holds_up_no_window(trainer, profbpf, started, tmp_path):
    store, gated = started(Store(refusals=[503, 429])), trainer("plain", "--gated")
    store.open.clear()
    url = store.url.replace("//", "//user:secret@") + "/a/?token=secret"
    options = ["--wait=0", "--active=1", "--repeat=3", "--name=step {step}.json", "-o", url]
    session = profbpf("-v", "--pid", gated.pid, *options, env=NO_PROXY | {"TMPDIR": str(tmp_path)})
    session.attached().drive(gated, range(7), armed_for={1, 3, 5})
    session.out.find("cycle 3")
    assert not store.files
    store.open.set()

    assert session.wait() == 0
    assert list(store.files) == [f"/a/step {step}.json?token=secret" for step in (2, 4, 6)]
    assert all(json.loads(body)["traceEvents"] for body in store.files.values())
    assert f"Uploaded: {store.url}/a/step 2.json\n" in session.out.text
    assert "secret" not in session.out.text + session.err.text
    assert not list(tmp_path.iterdir())


def test_cycles_with_one_name_do_not_replace_each_others_uploads(trainer, profbpf, started):
    store, gated = started(Store()), trainer("plain", "--gated")
    options = ["--wait=0", "--active=1", "--repeat=2", "--name=run", "--to=chrome,pprof", "--gzip"]
    session = profbpf("-v", "--pid", gated.pid, *options, "-o", store.url, env=NO_PROXY)
    session.attached().drive(gated, range(3), armed_for={1})
    session.out.find("Uploaded: .*/run.pb.gz")
    session.drive(gated, range(3, 5), armed_for={3})

    assert session.wait() == 0
    assert list(store.files) == ["/run.gz", "/run.pb.gz", "/run.1.gz", "/run.1.pb.gz"]


@pytest.mark.parametrize(("refusals", "tries"), [([403], 1), ([500] * 9, 5)])
def test_a_failed_upload_keeps_the_file(trainer, record, started, tmp_path, refusals, tries):
    store, environment = started(Store(refusals)), NO_PROXY | {"TMPDIR": str(tmp_path)}
    session = record(trainer("plain", "--gated"), "-o", store.url, env=environment)

    assert session.wait() == 1
    kept = session.err.find(f"answered {refusals[0]}; the file is kept as (.*)")[1]
    assert whole(Trace(Path(kept)))
    assert store.tries == tries


def test_s3_without_credentials_is_refused_at_once(trainer, profbpf, tmp_path):
    environment = {"HOME": str(tmp_path), "AWS_ACCESS_KEY_ID": ""}
    session = profbpf("--pid", trainer("plain").pid, "-o", "s3://traces", env=environment)
    assert session.wait() == 1
    assert "no credentials for S3" in session.err.text
    assert "attached" not in session.err.text


def test_s3_credentials_may_be_replaced_or_removed(trainer, profbpf, started, their_directory):
    store, gated = started(Store()), trainer("plain", "--gated")
    file = their_directory / "credentials"
    file.write_text("[default]\naws_access_key_id=expired\naws_secret_access_key=secret\n")
    environment = {name: "" for name in os.environ if name.startswith("AWS_")} | NO_PROXY | SOMEONE
    environment |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_ENDPOINT_URL": store.url}
    environment |= {"TMPDIR": str(their_directory)}
    options = ["--wait=0", "--active=1", "--repeat=2", "-o", "s3://traces"]
    session = profbpf("-v", "--pid", gated.pid, *options, env=environment).attached()

    file.write_text(file.read_text().replace("expired", "fresh"))
    session.drive(gated, range(3), armed_for={1})
    session.out.find("Uploaded: s3://traces/")
    assert "Credential=fresh/" in store.authorization

    file.unlink()
    session.drive(gated, range(3, 5), armed_for={3})
    assert session.wait() == 1
    kept = Trace(Path(session.err.find("have gone; the file is kept as (.*)")[1]))
    assert kept.step_numbers == [3]


class Seaweed(Process):
    """A real S3 server, in a network of its own."""

    ENDPOINT = "http://127.0.0.1:8333"

    def __init__(self, weed, directory):
        directory.mkdir()
        user = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
        user["credentials"] = [{"accessKey": "key", "secretKey": "se/cr+et"}]
        (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = ["-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=s3.json", "-volume.max=20"]
        options += [
            "-master.volumeSizeLimitMB=16",
            "-master.raftHashicorp",
            "-volume.minFreeSpace=0",
        ]
        super().__init__([*private_network.PREFIX, weed, "server", *options], cwd=directory)
        self.prefix = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.err.find("Start Seaweed S3 API Server")
        wait_until(lambda: self.request("traces", "-X", "PUT").returncode == 0)

    def request(self, path, *options):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "key:se/cr+et"]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-sf", "--noproxy", "*", *signed, *options, f"{self.ENDPOINT}/{path}"]
        return subprocess.run([*self.prefix, *command], capture_output=True)


@pytest.fixture
def seaweed(started, python, tmp_path):
    weed = Path(python).parent / "weed"
    if not weed.exists():
        pytest.skip("SeaweedFS comes from conda-forge, and there is no micromamba")
    return started(Seaweed(weed, tmp_path / "server"))


@pytest.mark.frameworks
def test_the_service_stores_in_s3(trainer, serve, seaweed):
    running = trainer("plain")
    environment = NO_PROXY | {"AWS_ENDPOINT_URL": seaweed.ENDPOINT}
    environment |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "se/cr+et"}
    options = ["--pid", running.pid, "--upload=s3://traces/fleet"]
    service = serve(*options, on=seaweed, env=environment).watching(running.pid)
    capture = service.capture("duration=50ms")
    service.err.find("is uploaded")

    assert "findings.txt" in capture["files"]
    for name in capture["files"]:
        stored = seaweed.request(f"traces/fleet/{capture['id']}/{name}").stdout
        assert stored == (service.store / capture["id"] / name).read_bytes()


@pytest.mark.frameworks
def test_s3(trainer, profbpf, seaweed, tmp_path):
    server, running = seaweed, trainer("plain")
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id=other\n"
        "[lab]\r\naws_access_key_id = key\r\naws_secret_access_key = se/cr+et\r\n"
    )
    (tmp_path / ".aws/config").write_text(f"[profile lab]\nendpoint_url = {server.ENDPOINT}\n")
    base = NO_PROXY | {name: "" for name in os.environ if name.startswith("AWS_")}
    base |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    variables = {"AWS_ACCESS_KEY_ID": "key", "AWS_ENDPOINT_URL": server.ENDPOINT}

    def upload(environment, *options):
        arguments = [*documented("s3://", running.pid), *options]
        return profbpf(*arguments, prefix=server.prefix, env=base | environment)

    session = upload(variables | {"AWS_SECRET_ACCESS_KEY": "se/cr+et"})
    assert session.wait() == 0, session.err.text
    key = re.search(rf"Uploaded: s3://(traces/recis/{socket.gethostname()}_.*)", session.out.text)[
        1
    ]
    (tmp_path / "fetched").write_bytes(server.request(key).stdout)
    assert whole(Trace(tmp_path / "fetched"))

    session = upload({"AWS_PROFILE": "lab"}, "--name", "a b+c=\u00e9.json", "--gzip")
    assert session.wait() == 0, session.err.text
    assert server.request("traces/recis/a%20b%2Bc%3D%C3%A9.json.gz").stdout[:2] == b"\x1f\x8b"

    session = upload(variables | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert session.wait() == 1
    assert "403, SignatureDoesNotMatch; the file is kept as" in session.err.text


def test_a_command_that_cannot_start_keeps_the_file_from_being_deleted(
    trainer, profbpf, started, build, tmp_path
):
    store = started(Store())
    failing = {"LD_PRELOAD": str(build / "sanitized/tests/standin/libfailing-fork.so")}
    options = "--pid", trainer("plain").pid, "-o", store.url + "/", "--on-trace-ready=true"
    env = NO_PROXY | failing | {"TMPDIR": str(tmp_path)}
    session = profbpf(*options, env=env, released=True)

    assert session.wait() == 1
    assert "--on-trace-ready" in session.err.text
    (kept,) = tmp_path.glob("profbpf-*/*.json")
    assert list(store.files.values()) == [kept.read_bytes()]
