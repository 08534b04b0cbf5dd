"""`profbpf serve` as the tests drive it, and machines of their own to run it on."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from processes import BARE_ENVIRONMENT, DEADLINE, Process, Trainer, spawn, trainer_command

TOKEN = "a-token-that-only-the-tests-know"
NOBODY, DAEMON = 65534, 1
POLL_PAUSE = 0.1
XPROF = [sys.executable, "-B", Path(__file__).with_name("xprof_client.py")]


def eventually(condition):
    """For what only asking shows. Returns the condition's value."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came"
        time.sleep(POLL_PAUSE)
    return value


def run(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, timeout=DEADLINE, **options
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout.decode()


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def xprof(*arguments, prefix=()):
    return json.loads(run(*prefix, *XPROF, *arguments).splitlines()[-1])


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)({.*})? (\S+)$", text, re.M)
        ]

    def matching(self, name, **wanted):
        return [
            (labels, value)
            for found, labels, value in self.samples
            if found.removeprefix("profbpf_") == name
            and all(labels.get(key) == str(value) for key, value in wanted.items())
        ]

    def value(self, name, **wanted):
        """None if there is no such series."""
        found = self.matching(name, **wanted)
        assert len(found) <= 1, found
        return found[0][1] if found else None

    def pids(self):
        return {int(labels["pid"]) for _, labels, _ in self.samples if "pid" in labels}


class Service:
    def __init__(self, session, store, prefix=()):
        self.session, self.store, self.prefix = session, store, prefix
        self.pid, self.err = session.pid, session.err
        self.err.find("serving; ")
        self.port = int(self.err.find(r"metrics on http://\S+:(\d+)/")[1])
        self.grpc_port = int(self.err.find(r"capture on \S+:(\d+)")[1])
        self.grpc = f"127.0.0.1:{self.grpc_port}"

    def ask(self, path, *options, uid=None, token=None, host="127.0.0.1", prefix=None):
        """Returns the status and the body."""
        command = [*(self.prefix if prefix is None else prefix), *(as_user(uid) if uid else [])]
        command += ["curl", "-sS", "--noproxy", "*", "-w", "%{http_code}", *options]
        command += ["-H", f"Authorization: Bearer {token}"] if token else []
        command += [f"http://{host}:{self.port}{path}"]
        answer = subprocess.run(list(map(str, command)), capture_output=True, timeout=DEADLINE)
        assert answer.returncode == 0, answer.stderr
        return int(answer.stdout[-3:]), answer.stdout[:-3]

    def get(self, path, *options, **who):
        status, body = self.ask(path, *options, **who)
        assert status < 300, body
        return body

    def json(self, path, *options, **who):
        return json.loads(self.get(path, *options, **who))

    def metrics(self):
        return Metrics(self.get("/metrics").decode())

    def until(self, condition):
        """Returns the metrics that met it."""
        return eventually(lambda: condition(metrics := self.metrics()) and metrics)

    def watching(self, *pids):
        for pid in pids:
            self.err.find(f"pid {pid}: watching")
        return self

    def begin(self, query="", **who):
        return self.json(f"/captures?{query}", "-XPOST", **who)["id"]

    def capture(self, query="", **who):
        description = self.json(f"/captures/{self.begin(query, **who)}?wait", **who)
        assert description["state"] == "stored", description
        return description

    def stored(self, reason):
        return self.store / self.err.find(rf"capture (\S+-{reason}) is stored")[1]

    def signal_inside(self, number):
        """For one on a machine, where nsenter is its parent, and stops when it does."""
        os.kill(int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()), number)
        if number == signal.SIGSTOP:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        else:
            self.session.resume()

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        assert self.session.wait() == 0, self.err.text


class Machine(Process):
    """Namespaces for pids, mounts, the network and the host's name. All in it end with it."""

    def __init__(self, name="node"):
        spaces = ["--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts"]
        script = 'hostname "$0" && ip link set lo up && echo up && exec sleep infinity'
        init = ["sh", "-c", f"({script}) & wait"]
        super().__init__(["unshare", *spaces, *init, name])
        self.out.find("up")
        self.init = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())
        self.prefix = ["nsenter", f"--target={self.init}", "--pid", "--mount", "--net", "--uts"]

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def connect(self, other, own_address, its_address, name="near"):
        self.run("ip", "link", "add", name, "type", "veth", "peer", "name", "far")
        run(*self.prefix[:2], "--net", "ip", "link", "set", "far", "netns", other.init)
        for machine, device, address in (self, name, own_address), (other, "far", its_address):
            if address:
                machine.run("ip", "address", "add", f"{address}/24", "dev", device)
            machine.run("ip", "link", "set", device, "up")

    def start_trainer(self, python, *arguments, env=None):
        command = trainer_command(python, *arguments, prefix=self.prefix)
        return Trainer(spawn(command, env=BARE_ENVIRONMENT | (env or {})))


def inner_pid(trainer):
    return int(trainer.wait_until_ready().out.find(r"ready (\d+)")[1])
