"""Trains on a Dask worker, with its GPU if it has one, and goes on training here.

Usage: python dask_train.py [SCHEDULER_ADDRESS]
"""

import sys

import fashion
import torch
import training
from distributed import Client

import sealift


def train_on_worker(width: int) -> tuple[fashion.Net, torch.optim.Adam]:
    model = fashion.Net(width).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    training.train(model, optimizer)
    return model, optimizer


if __name__ == "__main__":
    with Client(*sys.argv[1:]) as client:
        sealift.dask.enable(client)
        model, optimizer = client.submit(train_on_worker, 16).result()

    print(f"{type(model) is fashion.Net=}")
    print(f"accuracy from the worker: {training.accuracy(model):.3f}")
    training.train(model, optimizer, 4000)
    print(f"accuracy after another epoch here: {training.accuracy(model):.3f}")
