"""The files of tools/deploy, under the programs that they are for."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import TRAINERS, Process, patched_bytes
from services import NOBODY, TOKEN, as_user, eventually, inner_pid, run

pytestmark = pytest.mark.fleet

DEPLOY = Path(__file__).parents[2] / "tools/deploy"
UNIT = (DEPLOY / "profbpf.service").read_text()
CAPABILITIES = re.search(r"^CapabilityBoundingSet=(.*)$", UNIT, re.M)[1].split()


def needs(program, directory=None):
    return shutil.which(program, path=directory) or pytest.skip(f"there is no {program}")


def test_promtool_accepts_the_rules_and_each_alert_fires():
    run("promtool", "check", "rules", "--lint-fatal", DEPLOY / "alerts.yml")
    run("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_prometheus_finds_the_straggler_among_three_nodes(
    machine, serve, python, started, with_nvml, tmp_path
):
    hub, nodes = machine("hub"), [machine(f"node{rank}") for rank in range(3)]
    hub.run("ip", "link", "add", "switch", "type", "bridge")
    hub.run("ip", "address", "add", "10.9.0.100/24", "dev", "switch")
    hub.run("ip", "link", "set", "switch", "up")
    for rank, node in enumerate(nodes):
        hub.connect(node, None, f"10.9.0.{rank + 1}", f"port{rank}")
        hub.run("ip", "link", "set", f"port{rank}", "master", "switch")
    job = {"WORLD_SIZE": "3", "MASTER_ADDR": "10.9.0.1", "MASTER_PORT": "29500"}
    job |= {"GLOO_SOCKET_IFNAME": "far", "TORCHELASTIC_RUN_ID": "none"}
    ranks = [
        started(
            node.start_trainer(
                python, "data_parallel", "--set=lag=0.1", env=job | {"RANK": str(rank)}
            )
        )
        for rank, node in enumerate(nodes)
    ]
    sampling = ["--listen=:9013", "--budget=100%", "--sample-period=20s", "--duration=500ms"]
    services = [
        serve(
            *sampling,
            on=node,
            token=True,
            released=True,
            env=with_nvml((0, inner_pid(rank), 1 << 30, 50)),
        )
        for node, rank in zip(nodes, ranks)
    ]

    (tmp_path / "alerts.yml").write_text(
        re.sub(r"for: \w+", "for: 3s", (DEPLOY / "alerts.yml").read_text())
    )
    scrape = {"job_name": "profbpf", "honor_labels": True, "authorization": {"credentials": TOKEN}}
    scrape["static_configs"] = [{"targets": [f"10.9.0.{rank + 1}:9013" for rank in range(3)]}]
    config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
    config |= {"rule_files": ["alerts.yml"], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = started(
        Process([*hub.prefix, "prometheus", *options, "--web.listen-address=127.0.0.1:9090"])
    )
    prometheus.err.find("Server is ready")

    def query(text):
        answer = hub.run(
            "curl",
            "-s",
            "--noproxy",
            "*",
            "--data-urlencode",
            f"query={text}",
            "127.0.0.1:9090/api/v1/query",
        )
        return [row for row in json.loads(answer)["data"]["result"] if row["value"][1] != "NaN"]

    (alert,) = eventually(lambda: query('ALERTS{alertstate="firing"}'))
    wanted = {"alertname": "TrainerStraggling", "rank": "1", "job_id": "10.9.0.1:29500"}
    assert alert["metric"].items() >= wanted.items()

    def intervals(service):
        return set(re.findall(r"capture (\S+Z)-\S+ is stored", service.err.text))

    eventually(lambda: set.intersection(*map(intervals, services)))
    dashboard = json.loads((DEPLOY / "dashboard.json").read_text())
    targets = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(targets) > 10
    for text in targets:
        rows = eventually(
            lambda text=text: query(text.replace("$job", ".*").replace("$__rate_interval", "1m"))
        )
        assert len(rows) == (1 if "histogram_quantile" in text else 3) or "launches" in text, text
    metric, label = re.search(r"label_values\((\w+), (\w+)\)", str(dashboard)).groups()
    assert {row["metric"][label] for row in query(metric)} == {wanted["job_id"]}


SLURM = """
ClusterName=tests
SlurmctldHost=node(10.8.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
NodeName=node NodeAddr=10.8.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES
"""


def test_the_slurm_recipe(machine, serve, python, started, their_directory, report):
    node, their = machine(), as_user(NOBODY)
    node.connect(machine("elsewhere"), "10.8.0.1", "10.8.0.2")  # Slurm wants more than loopback
    (their_directory / "slurm.conf").write_text(SLURM.format(their_directory))
    settings = {"env": {"PATH": os.environ["PATH"], "SLURM_CONF": f"{their_directory}/slurm.conf"}}
    for daemon in "slurmctld", "slurmd":
        started(Process([*node.prefix, needs(daemon), "-D"], **settings))
    idle = [*node.prefix, "sinfo", "--noheader", "--states=idle", "--format=%N"]
    eventually(lambda: b"node" in subprocess.run(idle, capture_output=True, **settings).stdout)

    for name, source in (
        ("env", Path(python).parents[1]),
        ("trainers", TRAINERS),
        ("deploy", DEPLOY),
    ):
        (their_directory / name).mkdir()  # wherever the checkout is, they can then reach it
        node.run("mount", "--bind", source, their_directory / name)
    inside = [
        "env",
        "-C",
        their_directory,
        f"HOME={their_directory}",
        "MASTER_ADDR=127.0.0.1",
        "MASTER_PORT=29500",
    ]
    rank = "RANK=$SLURM_PROCID WORLD_SIZE=2 GLOO_SOCKET_IFNAME=lo "
    rank += "exec env/bin/python -B trainers/run.py data_parallel --set=lag=0.1"
    job = started(
        Process(
            [*node.prefix, *their, *inside, "srun", "--ntasks=2", "--unbuffered", "sh", "-c", rank],
            **settings,
        )
    )
    job.out.until(lambda: job.out.text.count("ready") == 2 or job.out.ended)
    assert not job.out.ended, job.err.text
    service = serve("--listen=9013", on=node, released=True).watching(
        *re.findall(r"ready (\d+)", job.out.text)
    )
    assert [
        (row["job_id"], row["rank"]) for row in service.json("/trainers", uid=NOBODY)["trainers"]
    ] == [("1", 0), ("1", 1)]

    paths = node.run(
        *their, *inside, "PROFBPF_LEAD=4", "deploy/slurm-capture", 1, "traces", "1s", **settings
    )
    assert len(paths.split()) == 2
    finding = report(their_directory / "traces")["findings"][0]
    assert finding["kind"] == "straggler"
    assert "rank 1" in finding["text"]


def test_kubernetes_accepts_the_daemonset(request, machine, started, serve, tmp_path):
    programs = Path(request.config.getoption("--kubernetes"), "bin")
    etcd, server, kubectl = (
        needs(name, programs) for name in ("etcd", "kube-apiserver", "kubectl")
    )
    node, key = machine(), tmp_path / "key"
    run("openssl", "genrsa", "-out", key)
    (tmp_path / "tokens").write_text(f"{TOKEN},admin,0,system:masters\n")
    started(Process([*node.prefix, etcd, f"--data-dir={tmp_path}/etcd"]))
    options = ["--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"]
    options += ["--advertise-address=10.7.0.1", "--service-cluster-ip-range=10.7.1.0/24"]
    options += [f"--service-account-{use}key-file={key}" for use in ("", "signing-")]
    options += ["--service-account-issuer=tests", f"--token-auth-file={tmp_path}/tokens"]
    options += [f"--cert-dir={tmp_path}", "--allow-privileged"]
    started(Process([*node.prefix, server, *options], env={}))
    client = [
        *node.prefix,
        "env",
        "-i",
        f"HOME={tmp_path}",
        kubectl,
        "--server=https://127.0.0.1:6443",
    ]
    client += [
        "--insecure-skip-tls-verify",
        f"--token={TOKEN}",
        "--namespace=profbpf",
        "--warnings-as-errors",
    ]
    eventually(
        lambda: (
            not subprocess.run([*client, "get", "--raw=/readyz"], capture_output=True).returncode
        )
    )

    run(*client, "apply", "--validate=strict", "-f", DEPLOY / "daemonset.yaml")
    template = json.loads(run(*client, "get", "daemonset/profbpf", "-o", "json"))["spec"][
        "template"
    ]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": template["spec"]}
    run(*client, "create", "serviceaccount", "default")
    run(*client, "create", "--dry-run=server", "-f", "-", input=json.dumps(pod).encode())

    (container,) = template["spec"]["containers"]
    listen = container["args"][1].replace("$(POD_IP)", "10.6.0.1")
    node.connect(machine("prometheus"), "10.6.0.1", "10.6.0.2")
    service = serve(listen, on=node, token=True)
    assert service.ask("/metrics", host="10.6.0.1")[0] == 401
    assert service.ask("/metrics", host="10.6.0.1", token=TOKEN)[0] == 200


def test_the_image_has_every_library(build):
    """No engine runs here, so the Dockerfile's packages are only checked against the binary."""
    if "bookworm" not in Path("/etc/os-release").read_text():
        pytest.skip("the image's packages are Debian 12's")
    packages = re.findall(r"\blib[\w-]*\d\b", (DEPLOY / "Dockerfile").read_text())
    closure = run("apt-cache", "depends", "--recurse", "--important", "--installed", *packages)
    for library in re.findall(r"NEEDED +(\S+)", run("objdump", "-p", build / "profbpf")):
        assert re.search(rf"^{run('dpkg', '-S', f'*/{library}').split(':')[0]}$", closure, re.M)


def test_systemd_accepts_the_unit(build, tmp_path):
    unit = tmp_path / "profbpf.service"
    unit.write_text(UNIT.replace("/usr/local/bin/profbpf", str(build / "profbpf")))
    verdict = subprocess.run(
        [needs("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert (verdict.returncode, verdict.stderr) == (0, "")


def limited_to(capabilities):
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in capabilities)
    return ["setpriv", "--no-new-privs", f"--bounding-set=-all{kept}", "--inh-caps=-all"]


@pytest.mark.parametrize("inject", ["never", "always"])
def test_the_units_capabilities_are_enough(trainer, serve, inject):
    running = trainer("tenant", "--set=uid=1", "--set=spin=0.02")
    strict = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2
    prefix = limited_to(CAPABILITIES + ["CAP_SYS_ADMIN"] * strict)
    service = serve(
        "--pid", running.pid, "--inject", inject, "--dump-after=1s", prefix=prefix, released=True
    )
    service.until(lambda now: (now.value("steps_total") or 0) > 30)
    capture = service.capture("duration=200ms&all")

    findings = service.get(f"/captures/{capture['id']}/findings.txt").decode()
    assert "tenants.py" in findings
    assert service.get(f"/captures/{capture['id']}/log.txt").count(b"warning") == 0
    assert b"spin" in service.get("/debug/pprof/profile")
    assert service.json("/trainers")["trainers"][0]["torch_version"]
    running.suspend()
    assert "run.py" in (service.stored("stopped") / "dump.txt").read_text()
    service.stop()
    assert patched_bytes(running.pid) == 0
