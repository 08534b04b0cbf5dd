"""A script that starts two ranks of its own, with no RANK in their environment.

    launchers.py HOW MEETING_FILE [OPTION...]

HOW is a start method of torch.multiprocessing, or `lightning`: as under Lightning's launcher, the
script is then rank 0 and runs itself again for rank 1. Each rank prints "ready PID RANK WORKERS".
"""

import itertools
import os
import subprocess
import sys
import time

import torch
from torch import distributed, multiprocessing
from torch.utils.data import DataLoader, Dataset

HOW, MEETING, *OPTIONS = sys.argv[1:]


class Decoded(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return torch.ones(4).erf()


def train(rank):
    torch.set_num_threads(1)
    model = torch.nn.Linear(4, 1)
    if "ungrouped" not in OPTIONS:
        distributed.init_process_group("gloo", f"file://{MEETING}", rank=rank, world_size=2)
        distributed.new_group([1])
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    batches = iter(DataLoader(Decoded(), num_workers=1 if "workers" in OPTIONS else 0))
    workers = ",".join(str(worker.pid) for worker in getattr(batches, "_workers", []))
    for index, batch in enumerate(itertools.islice(batches, 200 if "short" in OPTIONS else None)):
        with torch.profiler.record_function(f"batch {index}"):
            model(batch).sum().backward()
            optimizer.step()
        if index == 2:
            os.write(1, f"ready {os.getpid()} {rank} {workers}\n".encode())
        time.sleep(0.02)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if HOW != "lightning":
        multiprocessing.start_processes(train, nprocs=2, start_method=HOW)
    elif "LOCAL_RANK" in os.environ:
        train(1)
    else:
        os.environ.update(LOCAL_RANK="0", WORLD_SIZE="2")
        other = subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": "1"})
        train(0)
        other.wait()
