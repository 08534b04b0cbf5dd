"""The ways people write loops. Each yields once a batch, and calls aten::sgn once a batch."""

import asyncio
import ctypes
import importlib
import itertools
import os
import queue
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Job:
    def __init__(self):
        self.model = nn.Linear(4, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)

    def forward(self, batch):
        return self.model(batch[0].sgn()).square().mean()

    def train(self, batch):
        self.optimizer.zero_grad()
        loss = self.forward(batch)
        loss.backward()
        self.optimizer.step()
        return loss.item()


def batches(**options):
    """Five batches an epoch, so that a window of a few steps holds an epoch's end."""
    loader = DataLoader(TensorDataset(torch.randn(10, 4)), batch_size=2, **options)
    while True:
        yield from loader


def plain(**options):
    job = Job()
    for batch in batches(**options):
        yield job.train(batch)


def workers():
    return plain(num_workers=2)


def persistent():
    return plain(num_workers=2, persistent_workers=True)


class Decoder(nn.Module):
    def forward(self, item):
        nn.functional.batch_norm(item.view(2, 2), None, None, training=True)  # undefined tensors
        return item.erf()


class Decoded(TensorDataset):
    def __init__(self, samples):
        super().__init__(samples)
        self.decoder = Decoder()

    def decode(self, item):
        return self.decoder(item)

    def __getitem__(self, index):
        return (self.decode(super().__getitem__(index)[0]),)


def retitle(_=None):
    """Writes over the command, as setproctitle does."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = int(fields[45]), int(fields[46])
    ctypes.memmove(start, b"worker".ljust(end - start, b"\0"), end - start)


def decoding_spawned_and_retitled():
    return decoding(start="spawn", init=retitle)


def decoding_served_and_retitled():
    return decoding(start="forkserver", init=retitle)


def decoding(samples=10**4, start="fork", count=2, init=None):
    job, data = Job(), Decoded(torch.randn(samples, 4))
    loader = DataLoader(
        data, 2, num_workers=count, multiprocessing_context=start, worker_init_fn=init
    )
    while True:
        for batch in loader:
            yield job.train(batch)


def decoding_anew():
    return decoding(samples=20)


def decoding_in_crowds():
    return decoding(samples=24, count=12)


def decoding_by_twelve():
    return decoding(count=12)


def decoding_spawned():
    return decoding(start="spawn")


def decoding_served():
    return decoding(start="forkserver")


def decoding_spawned_anew():
    return decoding(samples=20, start="spawn")


def decoding_served_anew():
    return decoding(samples=20, start="forkserver")


def managed():
    with torch.multiprocessing.get_context("spawn").Manager():
        yield from decoding(count=1)


def validating(after=None):
    """Three batches that call aten::erf follow each epoch, or its batch of that number."""
    job = Job()
    data, held_out = (DataLoader(TensorDataset(torch.randn(n, 4)), 2) for n in (10, 6))

    def validate():
        for batch in held_out:
            with torch.no_grad():
                job.model(batch[0].erf())
            yield

    while True:
        for index, batch in enumerate(data):
            with torch.profiler.record_function(f"batch {index}"):
                job.train(batch)
            yield
            if index == after:
                yield from validate()
        if after is None:
            yield from validate()


def validating_midway():
    return validating(after=1)


def numbered(**options):
    job, loader = Job(), DataLoader(TensorDataset(torch.randn(10, 4)), 2, **options)
    while True:
        for index, batch in enumerate(loader):
            with torch.profiler.record_function(f"batch {index}"):
                job.train(batch)
            yield


def numbered_persistent():
    return numbered(num_workers=2, persistent_workers=True)


def numbered_shuffling():
    """Each step draws as a DataLoader does when its pass begins."""
    generator = torch.Generator()
    for _ in numbered():
        torch.randperm(2, generator=generator)
        yield


def skipping_updates():
    """GradScaler leaves out every second optimizer step."""
    job, scaler = Job(), torch.amp.GradScaler("cpu")
    for index, batch in enumerate(batches()):
        job.optimizer.zero_grad()
        scaler.scale(job.forward(batch) * (torch.inf if index % 2 else 1.0)).backward()
        scaler.step(job.optimizer)
        scaler.update(1024.0)
        yield


def subclassed():
    class Subclass(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    job = Job()
    job.optimizer = Subclass(job.model.parameters(), 0.01)
    for batch in batches():
        yield job.train(batch)


def compiled_step():
    """The model, backward and the optimizer are compiled. Yields how often anything was."""
    counters = importlib.import_module("torch._dynamo.utils").counters
    job = Job()

    @torch.compile(backend="aot_eager")
    def train(inputs):
        job.optimizer.zero_grad()
        job.model(inputs).square().mean().backward()
        job.optimizer.step()

    for batch in batches():
        train(batch[0].sgn())
        yield counters["frames"]["total"]


def accumulating():
    job = Job()
    for index, batch in enumerate(batches()):
        job.forward(batch).backward()
        if index % 2:
            job.optimizer.step()
            job.optimizer.zero_grad()
        yield


def two_optimizers():
    job, second = Job(), Job()
    for batch in batches():
        job.train(batch)
        second.model(batch[0]).sum().backward()
        second.optimizer.step()
        yield


def closure():
    job = Job()
    for batch in batches():

        def evaluate(batch=batch):
            job.optimizer.zero_grad()
            loss = job.forward(batch)
            loss.backward()
            return loss

        job.optimizer.step(evaluate)
        yield


def optimizer_in_backward():
    job = Job()
    optimizers = {p: torch.optim.SGD([p], 0.01) for p in job.model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
    for batch in batches():
        job.forward(batch).backward()
        yield


def zipped():
    job = Job()
    for batch, _ in zip(batches(), batches()):
        yield job.train(batch)


def prefetching():
    job, ready = Job(), queue.Queue(2)

    def fill():
        for batch in batches():
            ready.put(batch)

    threading.Thread(target=fill, daemon=True).start()
    while True:
        yield job.train(ready.get())


def no_loader():
    job, batch = Job(), [torch.randn(2, 4)]
    while True:
        yield job.train(batch)


def no_optimizer():
    job, batch = Job(), [torch.randn(2, 4)]
    while True:
        job.forward(batch).backward()
        yield


def inference():
    job = Job()
    for batch in batches():
        with torch.no_grad():
            job.forward(batch)
        yield


def no_markers():
    job, batch = Job(), [torch.randn(2, 4)]
    while True:
        with torch.no_grad():
            job.forward(batch)
        yield


def uneven_inference(loaders=1):
    """Most batches take next to no time."""
    data = [DataLoader(TensorDataset(torch.randn(7, 4))) for _ in range(loaders)]
    job, pauses = Job(), itertools.cycle([0.03, 0.001, 0.02, 0, 0.001, 0.03])
    while True:
        for batch, *_ in zip(*data):
            job.forward(batch)
            time.sleep(next(pauses))
            yield


def uneven_zipped_inference():
    return uneven_inference(loaders=2)


def uneven_training():
    for _, pause in zip(plain(), itertools.cycle([0, 0.03, 0.2])):
        time.sleep(pause)
        yield


def validating_one_batch(every=4):
    job, held_out = Job(), DataLoader(TensorDataset(torch.randn(10, 4)))
    for number, batch in enumerate(batches()):
        loss = job.train(batch)
        if number % every == 0:
            next(iter(held_out))[0].erf()
            time.sleep(0.01)
        yield loss


def validating_after_every_step():
    return validating_one_batch(every=1)


def replaying_now_and_then():
    """Every third step trains on a second loader's batch too, which comes first."""
    job, main, replay = Job(), batches(), iter(DataLoader(torch.randn(10**5, 4)))
    for number in itertools.count():
        if number % 3 == 0:
            job.model(next(replay))
            time.sleep(0.005)
        yield job.train(next(main))


def two_threads_that_train():
    def train(pause):
        job = Job()
        while True:
            job.train([torch.ones(1, 4)])
            time.sleep(pause)

    for pause in 0.03, 0.05:
        threading.Thread(target=train, args=(pause,), daemon=True).start()
    yield from itertools.repeat(None)


def epochs_on_threads(run=lambda epoch: threading.Thread(target=epoch)):
    job, loader = Job(), DataLoader(TensorDataset(torch.randn(5, 4)))

    def epoch():
        for batch in loader:
            job.train(batch)
            time.sleep(0.01)

    while True:
        thread = run(epoch)
        thread.start()
        thread.join()
        yield


def epochs_on_a_pool():
    """The threads take turns, and none ends."""
    pools = itertools.cycle([ThreadPoolExecutor(1) for _ in range(3)])
    return epochs_on_threads(
        lambda epoch: SimpleNamespace(start=lambda: None, join=next(pools).submit(epoch).result)
    )


def serving_coroutines():
    async def client(pause):
        while True:
            with torch.profiler.record_function("request"):
                torch.ones(4).sgn()
                await asyncio.sleep(pause)

    events = asyncio.new_event_loop()
    clients = [events.create_task(client(0.02 + 0.001 * number)) for number in range(4)]
    while True:
        events.run_until_complete(asyncio.sleep(0.1))
        yield len(clients)


def counting_fork_warnings():
    """Yields how often Python has warned of a fork with several threads."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in plain():
            os.waitpid(os.fork() or os._exit(0), 0)
            yield sum("multi-threaded" in str(warning.message) for warning in caught)
