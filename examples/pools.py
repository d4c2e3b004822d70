"""One call through concurrent.futures, multiprocessing or Ray.

Usage: python pools.py futures|multiprocessing|ray
"""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import fashion
import torch
import training

import sealift

Call = Callable[[], sealift.Parcel]


def fit(model: fashion.Net, optimizer: torch.optim.Adam) -> tuple[fashion.Net, torch.optim.Adam]:
    training.train(model, optimizer)
    return model, optimizer


def on_futures(call: Call) -> sealift.Parcel:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(call).result()


def on_multiprocessing(call: Call) -> sealift.Parcel:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(call)


def on_ray(call: Call) -> sealift.Parcel:
    import ray

    with ray.init():
        return ray.get(ray.remote(lambda call: call()).remote(call))


if __name__ == "__main__":
    engine = {"futures": on_futures, "multiprocessing": on_multiprocessing, "ray": on_ray}
    model = fashion.Net()
    call = sealift.partial(fit, model, torch.optim.Adam(model.parameters(), lr=0.003))
    model, optimizer = engine[sys.argv[1]](call).open()

    print(f"{type(model) is fashion.Net=}")
    print(f"accuracy from the worker: {training.accuracy(model):.3f}")
    training.train(model, optimizer, 4000)
    print(f"accuracy after another epoch here: {training.accuracy(model):.3f}")
