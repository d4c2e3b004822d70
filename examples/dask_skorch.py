"""Dask-ML's searches over a skorch net whose module is defined in this script.

Usage: python dask_skorch.py [SCHEDULER_ADDRESS]
"""

import sys

import dask
import fashion
import torch
from dask_ml.model_selection import GridSearchCV, HyperbandSearchCV
from distributed import Client
from skorch import NeuralNetClassifier
from torch import nn

import sealift


class Classifier(nn.Module):
    def __init__(self, hidden: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x).softmax(-1)


if __name__ == "__main__":
    images, labels = fashion.load(2000)
    x, y = images.flatten(1).numpy(), labels.numpy()
    net = NeuralNetClassifier(Classifier, optimizer=torch.optim.Adam, train_split=None, verbose=0)
    choices = {"lr": [0.001, 0.003], "module__hidden": [32, 64]}
    searches = [
        GridSearchCV(net.set_params(max_epochs=2), choices, cv=2),
        HyperbandSearchCV(net, choices, max_iter=3, random_state=0),
    ]
    # Without the setting, Dask-ML 2025.1's Hyperband fails on Dask 2026.8, whatever the estimator.
    with Client(*sys.argv[1:]) as client, dask.config.set(scheduler=client.get):
        sealift.dask.enable(client)
        for search in searches:
            best = search.fit(x, y).best_estimator_
            print(f"{type(best.module_) is Classifier=}")
            print(f"accuracy from {type(search).__name__}: {best.score(x, y):.3f}")
            print(f"accuracy after more epochs here: {best.partial_fit(x, y).score(x, y):.3f}")
