"""Compares sealift's codecs with the installed peers, and prints a Markdown table.

Speeds count the tensors' own bytes. Every save is synced, and every load reads a warm file into
memory of its own. ZipNN overwrites float32 and bfloat16 input, so its times include a copy. Only
sealift computes checksums. Peak memory includes the result. A codec pays on links slower than the
last column, even if coding and sending don't overlap.
"""

import argparse
import functools
import gc
import importlib.util
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

import sealift
from codec_inputs import INPUTS, State, as_bytes, read_checkpoint, same_bytes, sample
from run import medians, peak_megabytes, room_for

HEADER = """\
| Input | Threads | Codec | Size | dumps, GB/s | loads, GB/s | save, GB/s | load, GB/s \
| Peak in dumps, MB | Peak in loads, MB | Pays below, GB/s |
|---|---|---|---|---|---|---|---|---|---|---|"""


class Sealift:
    def __init__(self, state: State, codec: str) -> None:
        self.state, self.codec = state, codec

    def dumps(self) -> list[bytes]:
        return [sealift.dumps(self.state, codec=self.codec)]

    def loads(self, pieces: list[bytes]) -> Iterable[torch.Tensor]:
        return sealift.loads(pieces[0]).values()

    def save(self, path: Path) -> None:
        sealift.save(self.state, path, codec=self.codec)

    def load(self, path: Path) -> object:
        return sealift.load(path)


class Peer:
    """Codes each tensor on its own. Names, shapes and the pieces' sizes cost it nothing."""

    def __init__(self, state: State) -> None:
        self.tensors = list(state.values())
        self.sizes: list[int] = []

    def encode(self, tensor: torch.Tensor) -> Any:
        raise NotImplementedError

    def decode(self, piece: Any, like: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def dumps(self) -> list[Any]:
        return [self.encode(tensor) for tensor in self.tensors]

    def loads(self, pieces: Iterable[Any]) -> Iterable[torch.Tensor]:
        return [self.decode(*pair) for pair in zip(pieces, self.tensors, strict=True)]

    def save(self, path: Path) -> None:
        with open(path, "wb") as file:
            self.sizes = [file.write(self.encode(tensor)) for tensor in self.tensors]
            file.flush()
            os.fsync(file.fileno())

    def load(self, path: Path) -> object:
        with open(path, "rb") as file:
            return self.loads(file.read(size) for size in self.sizes)


class ZipNN(Peer):
    DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2

    def __init__(self, state: State, threads: int) -> None:
        import zipnn

        super().__init__(state)
        self.coder = zipnn.ZipNN(input_format="torch", threads=threads)

    def encode(self, tensor: torch.Tensor) -> Any:
        if tensor.dtype not in self.DTYPES:
            return as_bytes(tensor).tobytes()
        # It reorders the bits of these two in place, which would ruin the caller's weights.
        overwrites = tensor.dtype in (torch.float32, torch.bfloat16)
        return self.coder.compress((tensor.clone() if overwrites else tensor).reshape(-1))

    def decode(self, piece: Any, like: torch.Tensor) -> torch.Tensor:
        if like.dtype not in self.DTYPES:
            return torch.frombuffer(bytearray(piece), dtype=like.dtype)
        return self.coder.decompress(piece)


class Blosc2(Peer):
    """Shuffle and zstd at level 1. On weights the default level is far slower, and no smaller."""

    def __init__(self, state: State, threads: int) -> None:
        import blosc2

        super().__init__(state)
        self.compress = functools.partial(
            blosc2.compress2, codec=blosc2.Codec.ZSTD, clevel=1, nthreads=threads
        )
        self.decompress = functools.partial(blosc2.decompress2, nthreads=threads)

    def encode(self, tensor: torch.Tensor) -> Any:
        return self.compress(as_bytes(tensor), typesize=tensor.itemsize)

    def decode(self, piece: Any, like: torch.Tensor) -> torch.Tensor:
        tensor = torch.empty_like(like)
        self.decompress(piece, dst=as_bytes(tensor))
        return tensor


PEERS = {"zipnn": ZipNN, "blosc2": Blosc2}


def rows(state: State, threads: int, folder: Path, rounds: int) -> Iterator[list[str]]:
    coders: dict[str, Any] = {
        f"sealift {name}": Sealift(state, name) for name in ("float", "zstd", "none")
    }
    for module, peer in PEERS.items():
        if importlib.util.find_spec(module):
            coders[peer.__name__] = peer(state, threads)
    dumped = {name: coder.dumps() for name, coder in coders.items()}
    for name, coder in coders.items():
        for back, tensor in zip(coder.loads(dumped[name]), state.values(), strict=True):
            if not same_bytes(back, tensor):
                raise SystemExit(f"{name} did not give the same bytes back")
    contests = [
        {name: coder.dumps for name, coder in coders.items()},
        {name: functools.partial(coder.loads, dumped[name]) for name, coder in coders.items()},
        {name: functools.partial(coder.save, folder / name) for name, coder in coders.items()},
        {name: functools.partial(coder.load, folder / name) for name, coder in coders.items()},
    ]
    size = sum(tensor.nbytes for tensor in state.values())
    times = [medians(contest, rounds, room_for(size)) for contest in contests]
    for name in coders:
        stored = sum(map(len, dumped[name]))
        yield [
            name,
            f"{stored / size:.2%}",
            *(f"{size / taken[name] / 1e9:.2f}" for taken in times),
            *(f"{peak_megabytes(contest[name]):.0f}" for contest in contests[:2]),
            f"{max(0, size - stored) / (times[0][name] + times[1][name]) / 1e9:.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="use the inputs whose names have one of these")
    parser.add_argument("--checkpoint", type=Path, help="use this safetensors, .slift or .pt file")
    parser.add_argument("--megabytes", type=float, default=64, help="of each input; 0 for all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    inputs = {
        name: make
        for name, make in INPUTS.items()
        if not options.words or any(word in name for word in options.words)
    }
    if options.checkpoint:
        inputs = {options.checkpoint.name: read_checkpoint(options.checkpoint).copy}
    for module in itertools.filterfalse(importlib.util.find_spec, PEERS):
        print(f"{module} is not installed, so it is left out.\n")
    print(HEADER)
    torch.set_num_threads(1)  # Its idle threads spin, and would slow the codecs' threads.
    cpus = sorted(os.sched_getaffinity(0))
    for name, make in inputs.items():
        state = make()
        whole = sum(tensor.nbytes for tensor in state.values())
        state = sample(state, options.megabytes * 1e6 or math.inf)
        gc.collect()
        gc.freeze()  # Or the collection before each timing takes longer than the work.
        drawn = sum(tensor.nbytes for tensor in state.values())
        label = f"{name}, {drawn / 1e6:.3g} of {whole / 1e6:.4g} MB"
        for threads in sorted({1, len(cpus)}):
            os.sched_setaffinity(0, cpus[:threads])  # sealift follows the mask.
            with tempfile.TemporaryDirectory(dir=".") as folder:
                for row in rows(state, threads, Path(folder), options.rounds):
                    print("|", " | ".join([label, str(threads), *row]), "|", flush=True)


if __name__ == "__main__":
    main()
