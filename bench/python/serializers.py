"""Saves and loads state dicts with sealift and each installed peer, and prints a Markdown table.

Every save is synced, with an fsync of ours where the peer has none, and a load that maps its file
is followed by a clone. Peers have their default options.
"""

import argparse
import functools
import gc
import importlib.util
import os
import pickle
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import safetensors.torch
import torch
from distributed import protocol as dask

import sealift
from cases import (
    MLP,
    joined,
    load_by_pread,
    load_cloned,
    read_bare,
    small_tensors,
    sync,
    write_bare,
)
from codec_inputs import INPUTS as PRETRAINED
from codec_inputs import State, as_bytes, read_checkpoint, same_bytes
from run import medians, room_for, seconds

HEADER = """\
| Input | Threads | Serializer | Syncs | Checksums | Owns its memory | Save, ms | Warm load, ms \
| Cold load, ms |
|---|---|---|---|---|---|---|---|---|"""


class Serializer(NamedTuple):
    save: Callable[[State, Path], Any]
    load: Callable[[Path], Any]
    syncs: bool = False
    checksums: str = "none"
    memory: str = "yes"
    package: str = "torch"


def save_tensorizer(state: State, path: Path) -> None:
    from tensorizer import TensorSerializer

    writer = TensorSerializer(path)
    writer.write_state_dict(state)
    writer.close()


def load_tensorizer(path: Path) -> State:
    from tensorizer import TensorDeserializer

    with TensorDeserializer(path, device="cpu") as reader:
        return dict(reader)


def save_ztensor(state: State, path: Path) -> None:
    import ztensor

    writer = ztensor.Writer(str(path))
    for name, tensor in sorted(state.items()):
        short = str(tensor.dtype).removeprefix("torch.")
        for word, letter in (("float", "f"), ("uint", "u"), ("int", "i")):
            short = short.replace(word, letter)
        writer.add(name, as_bytes(tensor), list(tensor.shape), short)
    writer.finish()


def load_ztensor(path: Path) -> State:
    import ztensor

    with ztensor.open(str(path)) as source:
        return {name: torch.from_dlpack(source[name]).clone() for name in source}


def save_cloudpickle(state: State, path: Path) -> None:
    with open(path, "wb") as file:
        cloudpickle.dump(state, file)


def load_pickle(path: Path) -> State:
    with open(path, "rb") as file:
        return pickle.load(file)


def save_dask(state: State, path: Path) -> None:
    """As a worker spills."""
    with open(path, "wb") as file:
        file.writelines(dask.serialize_bytelist(state, compression=False, on_error="raise"))


def load_dask(path: Path) -> State:
    data = bytearray(path.stat().st_size)
    with open(path, "rb") as file:
        file.readinto(data)
    return dask.deserialize_bytes(data)


SERIALIZERS = {
    "sealift": Serializer(sealift.save, sealift.load, syncs=True, checksums="verified"),
    "safetensors": Serializer(safetensors.torch.save_file, load_cloned, memory="by a clone"),
    "safetensors, pread": Serializer(safetensors.torch.save_file, load_by_pread),
    "torch.save": Serializer(torch.save, torch.load, checksums="written"),
    "cloudpickle": Serializer(save_cloudpickle, load_pickle),
    "Dask": Serializer(save_dask, load_dask, memory="one block for all"),
    "tensorizer": Serializer(
        save_tensorizer, load_tensorizer, checksums="written", package="tensorizer"
    ),
    "ztensor": Serializer(save_ztensor, load_ztensor, True, "written", "by a clone", "ztensor"),
}
INPUTS: dict[str, Callable[[], State]] = {
    "Tiny MLP": lambda: MLP().state_dict(),
    "10,000 small tensors": small_tensors,
    **{
        name: PRETRAINED[name]
        for name in ("ResNet-50, fp32", "GPT-2, bf16", "GPT-2, fp32", "Adam state")
    },
    "3 GB model": lambda: {f"t{i}": torch.rand(2048, 2048 << i % 2 * 2) for i in range(72)},
}


def save(serializer: Serializer, state: State, path: Path) -> None:
    serializer.save(state, path)
    if not serializer.syncs:
        sync(path)


def time_once(serializer: Serializer, state: State, path: Path, room: int) -> list[float]:
    """A save, a warm load and a cold one."""
    path.unlink(missing_ok=True)
    load = functools.partial(serializer.load, path)
    times = [seconds(lambda: save(serializer, state, path), room), seconds(load, room)]
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return [*times, seconds(load, room, repeats=False)]


def problem_with(serializer: Serializer, state: State, path: Path) -> str | None:
    if not importlib.util.find_spec(serializer.package):
        return "not installed"
    path.unlink(missing_ok=True)
    try:
        save(serializer, state, path)
        loaded = serializer.load(path)
    except Exception:  # Each peer has its own errors for a dtype that it lacks.
        return "refuses it"
    return None if all(same_bytes(loaded[name], state[name]) for name in state) else "changes it"


def rows(state: State, folder: Path, rounds: int) -> Iterator[list[str]]:
    """The serializers take turns with one file, so that a large input fits the page cache."""
    path = folder / "file"
    data = joined(state)
    room = room_for(len(data))
    problems = {name: problem_with(one, state, path) for name, one in SERIALIZERS.items()}
    bare = Serializer(lambda _, to: write_bare(data, to), read_bare, True, memory="one block")
    everyone = SERIALIZERS | {"bare write and read": bare}
    times: dict[str, list[list[float]]] = {name: [] for name in everyone if not problems.get(name)}
    for _ in range(rounds):
        for name, taken in times.items():
            taken.append(time_once(everyone[name], state, path, room))
    path.unlink()
    for name, one in everyone.items():
        columns = zip(*times.get(name, ()), strict=True)
        cells = [f"{statistics.median(column) * 1e3:.4g}" for column in columns]
        about = [name, "yes" if one.syncs else "by our fsync", one.checksums, one.memory]
        yield [*about, *(cells or [str(problems[name]), "", ""])]
    copy = data.clone()
    copying = medians({"copy": lambda: copy.copy_(data)}, rounds, room)["copy"]
    yield ["bare memcpy", "", "none", "", "", f"{copying * 1e3:.4g}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="use the inputs whose names have one of these")
    parser.add_argument("--checkpoint", type=Path, help="use this safetensors, .slift or .pt file")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    inputs = {n: make for n, make in INPUTS.items() if any(w in n for w in options.words or [""])}
    if options.checkpoint:
        inputs = {options.checkpoint.name: read_checkpoint(options.checkpoint).copy}
    print(HEADER)
    cpus = sorted(os.sched_getaffinity(0))
    for name, make in inputs.items():
        state = {
            key: tensor.clone(memory_format=torch.contiguous_format)
            for key, tensor in make().items()
        }
        gc.collect()
        gc.freeze()  # Or the collection before each timing takes longer than the work.
        label = f"{name}, {sum(tensor.nbytes for tensor in state.values()) / 1e6:.4g} MB"
        for threads in sorted({1, len(cpus)}):
            os.sched_setaffinity(0, cpus[:threads])  # sealift follows the mask.
            torch.set_num_threads(threads)
            with tempfile.TemporaryDirectory(dir=".") as folder:
                for row in rows(state, Path(folder), options.rounds):
                    print("|", " | ".join([label, str(threads), *row]), "|", flush=True)


if __name__ == "__main__":
    main()
