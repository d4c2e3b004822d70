"""Shows how time and memory grow with the number of tensors and with their size. The largest input
needs 18 GB of memory."""

import argparse
import functools
import gc
import tempfile
from pathlib import Path

import torch

import sealift
from run import peak_megabytes, room_for, seconds

HEADER = """\
| Tensors | MB | Save, ms | Load, ms | Restore, ms | Extra MB in save | In load | In restore |
|---|---|---|---|---|---|---|---|"""
# The number of tensors, and the floats in each.
INPUTS = [(10**4, 16), (10**5, 16), (10**6, 16), (100, 2_500_000), (800, 2_500_000)]


def row(count: int, length: int, path: Path) -> list[str]:
    state = {f"layers.{i}.weight": torch.full((length,), float(i)) for i in range(count)}
    gc.collect()
    gc.freeze()
    size = 4 * count * length
    work = [
        functools.partial(sealift.save, state, path),
        functools.partial(sealift.load, path),
        functools.partial(sealift.restore, state, path),
    ]
    extra = [peak_megabytes(one) for one in work]
    extra[1] -= size / 1e6
    room = min(room_for(size + 1000 * count), 8 << 30)
    times = [min(seconds(one, 1, room) for _ in range(2)) for one in work]
    gc.unfreeze()
    cells = [count, size / 1e6, *(1e3 * taken for taken in times), *extra]
    return [f"{cell:.0f}" for cell in cells]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"\n{HEADER}")
    for count, length in INPUTS:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            print("|", " | ".join(row(count, length, Path(folder, "file"))), "|", flush=True)


if __name__ == "__main__":
    main()
