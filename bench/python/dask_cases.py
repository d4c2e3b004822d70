"""Dask with sealift beside stock Dask. Each contender has a client process and cluster of its own,
since enabling sealift applies to a whole process."""

import functools
import multiprocessing.util
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import distributed
import numpy as np

import sealift
from cases import Contest, case, transformer


@functools.cache
def client(with_sealift: bool) -> distributed.Client:
    warnings.filterwarnings("ignore", "Sending large graph")
    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": None, "silence_logs": 50}
    made = distributed.Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options)
    multiprocessing.util.Finalize(None, made.close, exitpriority=1)
    if with_sealift:
        sealift.dask.enable(made)
    return made


def submit(with_sealift: bool) -> None:
    transformer()[0].norm1.bias.data += 1  # Or Dask would know the task.
    client(with_sealift).submit(len, transformer()).result()


@functools.cache
def on_worker(with_sealift: bool, as_array: bool) -> distributed.Future:
    size = sum(tensor.nbytes for tensor in transformer().parameters())
    return client(with_sealift).scatter(
        np.ones(size, "u1") if as_array else transformer(), hash=False
    )


def fetch(with_sealift: bool, as_array: bool = False) -> None:
    on_worker(with_sealift, as_array).result()


def small_tasks(with_sealift: bool) -> None:
    dask = client(with_sealift)
    dask.gather([dask.submit(abs, number, pure=False) for number in range(300)])
    dask.gather(dask.map(divmod, range(700), range(1, 701), pure=False))


@functools.cache
def process(with_sealift: bool) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_process(work: Any, with_sealift: bool, *args: Any) -> Any:
    return lambda: process(with_sealift).submit(work, with_sealift, *args).result()


@case("Dask: submit the 340 MB module")
def _(folder: Path) -> Contest:
    return {"sealift": in_process(submit, True), "stock Dask": in_process(submit, False)}


@case("Dask: fetch the 340 MB module")
def _(folder: Path) -> Contest:
    return {
        "sealift": in_process(fetch, True),
        "stock Dask": in_process(fetch, False),
        "stock Dask, a NumPy array": in_process(fetch, False, True),
    }


@case("Dask: 1,000 tasks without tensors")
def _(folder: Path) -> Contest:
    return {"sealift": in_process(small_tasks, True), "stock Dask": in_process(small_tasks, False)}
