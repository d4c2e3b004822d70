"""Shows how time and memory grow with the number of tensors and with their size. The largest input
needs 18 GB of memory."""

import argparse
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

import sealift
from run import ROOM, peak_megabytes, seconds

HEADER = """\
| Tensors | MB | Save, ms | Load, ms | Restore, ms | Extra MB in save | In load | In restore \
| In safetensors' save |
|---|---|---|---|---|---|---|---|---|"""
# The number of tensors, and the floats in each.
INPUTS = [(10**4, 16), (10**5, 16), (10**6, 16), (100, 2_500_000), (800, 2_500_000)]


def row(count: int, length: int, path: Path) -> list[str]:
    """One copy of the model at a time, so that the file stays in the page cache."""
    size = 4 * count * length
    state: dict[str, torch.Tensor] = {}

    def milliseconds(work: Callable[[], object], made: int = size) -> float:
        return 1e3 * seconds(work, ROOM + (made >> 21 << 21))

    names = (f"layers.{i}.weight" for i in range(count))
    held = peak_megabytes(lambda: state.update((name, torch.ones(length)) for name in names))
    gc.freeze()
    in_save = peak_megabytes(lambda: sealift.save(state, path))
    path.unlink()
    save = milliseconds(lambda: sealift.save(state, path))
    in_restore = peak_megabytes(lambda: sealift.restore(state, path))
    restore = milliseconds(lambda: sealift.restore(state, path), made=0)
    state.clear()
    in_load = peak_megabytes(lambda: sealift.load(path))
    load = milliseconds(lambda: sealift.load(path))
    state.update(sealift.load(path))
    path.unlink()
    in_peer = peak_megabytes(lambda: safetensors.torch.save_file(state, path))
    gc.unfreeze()
    cells = [count, size / 1e6, save, load, restore, in_save, in_load - held, in_restore, in_peer]
    return [f"{cell:.0f}" for cell in cells]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"\n{HEADER}")
    for count, length in INPUTS:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            print("|", " | ".join(row(count, length, Path(folder, "file"))), "|", flush=True)


if __name__ == "__main__":
    main()
