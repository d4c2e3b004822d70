"""A grid search on Parsl. The workers cannot import fashion.py, and a retry resumes its epoch.

Usage: python parsl_grid.py CHECKPOINT_FOLDER
"""

import sys
from pathlib import Path

import fashion
import parsl
import torch
import training
from parsl.executors import HighThroughputExecutor

import sealift


@parsl.python_app
def fit(model: fashion.Net, rate: float, folder: Path) -> tuple[float, int, fashion.Net]:
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    state = {"model": model, "optimizer": optimizer}
    checkpoints = sealift.Checkpointer(folder, keep=2)
    done = checkpoints.restore(state)
    for epoch in range(done, 4):
        training.train(model, optimizer)
        checkpoints.save(state, epoch + 1)
    return training.accuracy(model), done, model


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=2)
    with parsl.load(parsl.Config([sealift.parsl.enable(executor)], retries=1)):
        start = fashion.Net()
        runs = {rate: fit(start, rate, folder / str(rate)) for rate in (0.001, 0.003)}
        results = {rate: run.result() for rate, run in runs.items()}

    for rate, (_, done, _) in results.items():
        print(f"rate {rate} started after {done} epochs")
    _, _, best = max(results.values(), key=lambda result: result[0])
    print(f"{type(best) is fashion.Net=}")
    print(f"accuracy of the best: {training.accuracy(best):.3f}")
