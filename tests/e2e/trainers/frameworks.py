"""Frameworks as they are installed. They own the loop, so the gate is in the model: it prints each
batch's phase and number, which is also a label, and waits for a line of input."""

import collections
import importlib
import os
import sys

import gpus
import loops
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

TRAINING_BATCHES, OTHER_BATCHES = 4, 3
counts = collections.Counter()


def gate(phase):
    label = f"{phase} {counts[phase]}"
    print(repr(label) if counts else f"ready {os.getpid()}", flush=True)
    counts[phase] += 1
    if not sys.stdin.readline():
        os._exit(0)
    with torch.profiler.record_function(label):
        torch.ones(1).sgn()


def data(batches):
    return TensorDataset(torch.randn(2 * batches, 4), torch.randn(2 * batches, 1))


def loader(batches):
    workers = int(gpus.settings.get("persistent_workers", 0))
    return DataLoader(data(batches), 2, num_workers=workers, persistent_workers=bool(workers))


def lightning():
    pl = importlib.import_module("pytorch_lightning")
    mode = gpus.settings.get("mode", "fit")

    class Task(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.nets = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)])
            self.automatic_optimization = mode != "manual"

        def training_step(self, batch):
            gate("train")
            if self.automatic_optimization:
                return mse_loss(self.nets[0](batch[0]), batch[1])
            for optimizer, net in zip(self.optimizers(), self.nets):
                optimizer.zero_grad()
                self.manual_backward(mse_loss(net(batch[0]), batch[1]))
                optimizer.step()

        def validation_step(self, batch):
            gate("validation")

        def test_step(self, batch):
            gate("test")

        def predict_step(self, batch):
            gate("predict")
            return self.nets[0](batch[0])

        def configure_optimizers(self):
            nets = self.nets[: 1 if self.automatic_optimization else 2]
            return [torch.optim.SGD(net.parameters(), 0.01) for net in nets]

    task = Task()
    while True:
        trainer = pl.Trainer(
            accelerator="cpu",
            max_epochs=1 if mode == "all" else -1,
            accumulate_grad_batches=2 if mode == "accumulate" else 1,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(task, loader(TRAINING_BATCHES), loader(OTHER_BATCHES))
        trainer.test(task, loader(OTHER_BATCHES), verbose=False)
        trainer.predict(task, loader(OTHER_BATCHES))


class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, inputs):
        gate("train" if self.training else "validation")
        return super().forward(inputs)


def ignite():
    engine, net = importlib.import_module("ignite.engine"), Net()
    optimizer, held_out = torch.optim.SGD(net.parameters(), 0.01), loader(OTHER_BATCHES)
    trainer = engine.create_supervised_trainer(net, optimizer, mse_loss)
    evaluator = engine.create_supervised_evaluator(net)
    trainer.add_event_handler(engine.Events.EPOCH_COMPLETED, lambda: evaluator.run(held_out))
    trainer.run(loader(TRAINING_BATCHES), max_epochs=10**9)


def mmengine():
    model, evaluator, runner = (
        importlib.import_module(f"mmengine.{name}") for name in ("model", "evaluator", "runner")
    )

    class Task(model.BaseModel):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, inputs, targets, mode):
            outputs = self.net(inputs)
            return {"loss": mse_loss(outputs, targets)} if mode == "loss" else [{"y": outputs}]

    class Count(evaluator.BaseMetric):
        default_prefix = "val"

        def process(self, batch, outputs):
            self.results.append(1)

        def compute_metrics(self, results):
            return {"batches": len(results)}

    task = Task()
    runner.Runner(
        task,
        gpus.settings["directory"],
        train_dataloader=loader(TRAINING_BATCHES),
        train_cfg={"by_epoch": True, "max_epochs": 10**8},
        optim_wrapper={"optimizer": torch.optim.SGD(task.parameters(), 0.01)},
        val_dataloader=loader(OTHER_BATCHES),
        val_cfg={},
        val_evaluator=[Count()],
        default_hooks={"checkpoint": None},
        log_level="ERROR",
    ).train()


def hugging_face():
    os.environ["HF_HUB_OFFLINE"] = "1"
    transformers = importlib.import_module("transformers")

    class Task(Net):
        def forward(self, inputs, labels):
            outputs = super().forward(inputs)
            return {"loss": mse_loss(outputs, labels), "logits": outputs}

    def rows(batches):
        return [{"inputs": inputs, "labels": labels} for inputs, labels in data(batches)]

    arguments = transformers.TrainingArguments(
        gpus.settings["directory"],
        use_cpu=True,
        max_steps=10**9,
        dataloader_num_workers=loader(1).num_workers,
        dataloader_persistent_workers=loader(1).persistent_workers,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=int(gpus.settings.get("accumulate", 1)),
        eval_strategy="epoch",
        save_strategy="no",
        report_to=[],
    )
    trainer = transformers.Trainer(
        Task(), arguments, train_dataset=rows(TRAINING_BATCHES), eval_dataset=rows(OTHER_BATCHES)
    )
    trainer.remove_callback(transformers.ProgressCallback)
    trainer.train()


def with_wandb():
    """The orders "handler" and "finish" make W&B's own trace handler, and end the run."""
    wandb = importlib.import_module("wandb")
    run = wandb.init(project="tests", dir=gpus.settings["directory"])
    for _ in loops.plain():
        if "handler" in gpus.orders:
            wandb.profiler.torch_trace_handler()
        if "finish" in gpus.orders:
            run.finish()
        gpus.orders.clear()
        yield run.dir


def holding_a_run():
    """Becomes nobody, with a run's directories and open log but no wandb."""
    loop, run = loops.plain(), gpus.settings["directory"] + "/run-20260101_000000-abc"
    next(loop)
    os.setresgid(*[65534] * 3)
    os.setresuid(*[65534] * 3)
    for name in "logs", "files":
        os.makedirs(f"{run}/{name}")
    with open(f"{run}/logs/debug.log", "w"):
        for _ in loop:
            yield f"{run}/files"
