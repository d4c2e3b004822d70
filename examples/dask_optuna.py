"""Optuna's trials in parallel on Dask. Only the best model comes home.

Usage: python dask_optuna.py [SCHEDULER_ADDRESS]
"""

import sys

import fashion
import optuna
import torch
import training
from distributed import Client, as_completed

import sealift


def fit(width: int, rate: float) -> fashion.Net:
    model = fashion.Net(width)
    training.train(model, torch.optim.Adam(model.parameters(), lr=rate))
    return model


if __name__ == "__main__":
    study, models = optuna.create_study(direction="maximize"), {}
    with Client(*sys.argv[1:]) as client:
        sealift.dask.enable(client)
        for _ in range(2):  # Each round of trials learns from those before it.
            scores = {}
            for trial in [study.ask() for _ in range(2)]:
                choice = trial.suggest_int("width", 8, 16), trial.suggest_float("rate", 1e-3, 1e-2)
                models[trial.number] = client.submit(fit, *choice, pure=False)
                scores[client.submit(training.accuracy, models[trial.number])] = trial
            for future, score in as_completed(scores, with_results=True):
                study.tell(scores[future], score)
        best = models[study.best_trial.number].result()

    print(f"{type(best) is fashion.Net=}")
    print(f"accuracy of the best trial: {study.best_value:.3f}")
    print(f"accuracy of its model here: {training.accuracy(best):.3f}")
