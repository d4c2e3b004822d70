"""Fashion-MNIST and a small network, for the other examples."""

import gzip
import os
import struct
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"


def _read_idx(folder: Path, name: str, count: int | None) -> Tensor:
    plain = folder / name
    with open(plain, "rb") if plain.exists() else gzip.open(f"{plain}.gz") as file:
        dimensions = file.read(4)[3]
        total, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        size = torch.Size([total if count is None else min(count, total), *shape])
        return torch.frombuffer(bytearray(file.read(size.numel())), dtype=torch.uint8).view(size)


def _generate(count: int) -> tuple[Tensor, Tensor]:
    """A noisy pattern for each class, from a generator that leaves the global one alone."""
    generator = torch.Generator().manual_seed(0)
    patterns = torch.rand(10, 1, 28, 28, generator=generator)
    labels = torch.randint(10, (count,), generator=generator)
    return (patterns[labels] + torch.rand(count, 1, 28, 28, generator=generator)) / 2, labels


def load(count: int | None = None) -> tuple[Tensor, Tensor]:
    """The first `count` training images (N x 1 x 28 x 28, from 0 to 1) and their labels.

    They come from the IDX files, gzipped or not, in $FASHION_MNIST or else in Debian's folder.
    """
    named = os.environ.get("FASHION_MNIST")
    folder = Path(named or DEBIAN_FOLDER)
    if not named and not folder.is_dir():
        print(
            "Fashion-MNIST was not found, so this run uses generated data. For the real data, set "
            "FASHION_MNIST to a folder with its IDX files, or install Debian's "
            "dataset-fashion-mnist.",
            file=sys.stderr,
        )
        return _generate(6000 if count is None else count)
    images = _read_idx(folder, "train-images-idx3-ubyte", count)
    labels = _read_idx(folder, "train-labels-idx1-ubyte", count)
    return images.unsqueeze(1) / 255, labels.long()


class Net(nn.Module):
    """Gives the logits of the ten classes. `width` is the first layer's number of channels."""

    def __init__(self, width: int = 16, dropout: float = 0.25) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, width, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * width * 7 * 7, 10)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.dropout(self.features(images).flatten(1)))
        return logits
