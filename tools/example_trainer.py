"""An endless training loop with no profiler code in it, for `make demo` and first experiments."""

import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    images = TensorDataset(torch.randn(2048, 3, 32, 32), torch.randint(10, (2048,)))
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    announced = False
    while True:
        for batch, labels in DataLoader(images, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimizer.step()
            if not announced:
                print(f"training as pid {os.getpid()} with torch {torch.__version__}", flush=True)
                announced = True


if __name__ == "__main__":
    main()
