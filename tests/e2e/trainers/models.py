"""Small models, each with an endless source of batches."""

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4)), (8,)


def cnn():
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 4 * 4, 4),
    )
    return layers, (3, 8, 8)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Flatten(), nn.Linear(80, 4)), (5, 16)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 8, 2, batch_first=True), nn.Linear(8, 4)

    def forward(self, inputs):
        return self.head(self.lstm(inputs)[0][:, -1])


def lstm():
    return Recurrent(), (5, 6)


MODELS = {"lstm": lstm, "mlp": mlp, "cnn": cnn, "transformer": transformer}


class Endless(IterableDataset):
    def __init__(self, shape):
        self.shape = shape

    def __iter__(self):
        while True:
            yield torch.randn(self.shape), torch.randint(4, ())


def training(name):
    """Yields after each step, with its loss."""
    model, shape = MODELS[name]()
    optimizer = torch.optim.AdamW(model.parameters())
    for inputs, labels in DataLoader(Endless(shape), batch_size=4):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        yield loss.item()
