"""Each case prepares its input and returns the same work as done by sealift and by its peers."""

import ctypes
import functools
import io
import json
import mmap
import os
import pickle
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cloudpickle
import safetensors.torch
import torch
from torch import nn

import sealift

LIBC = ctypes.CDLL(None)
Contest = dict[str, Callable[[], object]]
CASES: dict[str, Callable[[Path], Contest]] = {}
UNREPEATED: set[str] = set()  # The cases whose work would wait for its own last call.


def case(name: str, repeats: bool = True) -> Callable[[Callable[[Path], Contest]], None]:
    if not repeats:
        UNREPEATED.add(name)
    return functools.partial(CASES.__setitem__, name)


@functools.cache
def transformer() -> nn.Module:
    """340 MB in 144 tensors."""
    return nn.Sequential(*(nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(12)))


def small_tensors() -> dict[str, torch.Tensor]:
    return {f"layers.{i}.weight": torch.randn(8 + i % 17, 8) for i in range(10_000)}


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return x


def sync(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def joined(state: dict[str, torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1).view(torch.uint8) for tensor in state.values()])


def write_bare(data: torch.Tensor, path: Path) -> None:
    """The disk's limit: no format and no hash, with write-back started after each 4 MiB."""
    start_write_back = LIBC.sync_file_range
    start_write_back.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
    with open(path.with_suffix(".new"), "wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        for piece in data.split(4 << 20):
            file.write(piece.numpy())
            start_write_back(file.fileno(), file.tell() - len(piece), len(piece), 2)
        os.fsync(file.fileno())
    os.replace(file.name, path)


def huge_pages(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def copy_bare(data: torch.Tensor) -> torch.Tensor:
    """Into fresh huge pages, on all threads."""
    return torch.frombuffer(huge_pages(len(data)), dtype=torch.uint8).copy_(data)


def read_bare(path: Path) -> object:
    """The kernel's limit: no format and no hash, into fresh huge pages on all threads."""
    size, piece = path.stat().st_size, 8 << 20
    memory = huge_pages(size)
    with open(path, "rb") as file, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:

        def read(start: int) -> int:
            return os.preadv(file.fileno(), [memoryview(memory)[start : start + piece]], start)

        if sum((pool.map if size > piece else map)(read, range(0, size, piece))) != size:
            raise SystemExit(f"{path} was not read whole")
    return memory


def load_cloned(path: Path) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}


def load_by_pread(path: Path) -> dict[str, torch.Tensor]:
    return safetensors.torch.load_file(path, backend="pread")


def safetensors_loads(path: Path) -> Contest:
    """Its two ways to tensors that own their memory."""
    return {
        "safetensors + clone": lambda: load_cloned(path),
        "safetensors, pread": lambda: load_by_pread(path),
    }


def saved(folder: Path) -> tuple[Path, Path, Path]:
    state = transformer().state_dict()
    paths = folder / "a.slift", folder / "a.safetensors", folder / "a.pt"
    for save, path in zip(
        (sealift.save, safetensors.torch.save_file, torch.save), paths, strict=True
    ):
        save(state, path)
        sync(path)
    return paths


def touch_every_page(state: dict[str, torch.Tensor]) -> object:
    return state, [tensor.view(-1)[::1024].sum() for tensor in state.values()]


def through_dask(value: Any) -> Any:
    from distributed import protocol as dask  # Here, since gpu.py runs where Dask is absent.

    return dask.deserialize(*dask.serialize(value, serializers=("dask", "pickle")))


def through_bytes(value: Any) -> Any:
    return sealift.loads(sealift.dumps(value))


def through_cloudpickle(value: Any) -> Any:
    return pickle.loads(cloudpickle.dumps(value))


def through_safetensors(state: dict[str, torch.Tensor]) -> Any:
    return safetensors.torch.load(safetensors.torch.save(state))


def through_adopted_frames(value: Any, checks: bool) -> Callable[[], object]:
    """The reader gets writable copies, as from a transport. As in the peers' rows, the transport's
    own work is not timed."""
    received = torch.frombuffer(bytearray(sealift.dumps(value)), dtype=torch.uint8).clone().numpy()
    return lambda: (
        sealift.serialize(value, checksum=checks),
        sealift.deserialize([received], adopt=True, verify=checks),
    )


@case("340 MB: durable save")
def _(folder: Path) -> Contest:
    state = transformer().state_dict()
    ours, theirs, _ = saved(folder)
    return {
        "sealift": lambda: sealift.save(state, ours),
        "safetensors + fsync": lambda: (safetensors.torch.save_file(state, theirs), sync(theirs)),
        "bare pipelined write": functools.partial(write_bare, joined(state), folder / "bare"),
    }


@case("340 MB: load")
def _(folder: Path) -> Contest:
    ours, theirs, torchs = saved(folder)
    return {
        "sealift": lambda: sealift.load(ours),
        **safetensors_loads(theirs),
        "torch.load": lambda: torch.load(torchs),
        "bare read": lambda: read_bare(ours),
    }


@case("340 MB: mapped, unchecked, every page touched")
def _(folder: Path) -> Contest:
    ours, theirs, _ = saved(folder)
    sealift.save(transformer().state_dict(), folder / "copy")
    mapped = sealift.load(folder / "copy", mmap=True, verify=False)
    return {
        "sealift": lambda: touch_every_page(sealift.load(ours, mmap=True, verify=False)),
        "safetensors": lambda: touch_every_page(safetensors.torch.load_file(theirs)),
        "touching alone": lambda: touch_every_page(mapped),
    }


@case("340 MB: mapped, unchecked, untouched")
def _(folder: Path) -> Contest:
    ours, theirs, _ = saved(folder)
    return {
        "sealift": lambda: sealift.load(ours, mmap=True, verify=False),
        "safetensors": lambda: safetensors.torch.load_file(theirs),
    }


@case("340 MB: restore")
def _(folder: Path) -> Contest:
    ours, theirs, torchs = saved(folder)
    load = transformer().load_state_dict
    return {
        "sealift": lambda: sealift.restore(transformer(), ours),
        "safetensors, unchecked": lambda: load(safetensors.torch.load_file(theirs)),
        "torch.load": lambda: load(torch.load(torchs)),
    }


def reading_safetensors(path: Path) -> Contest:
    return {"sealift": lambda: sealift.load_state_dict(path), **safetensors_loads(path)}


@case("340 MB safetensors file: load")
def _(folder: Path) -> Contest:
    return reading_safetensors(saved(folder)[1])


@case("10,000 small tensors in a safetensors file: load")
def _(folder: Path) -> Contest:
    safetensors.torch.save_file(small_tensors(), folder / "small")
    return reading_safetensors(folder / "small")


@case("10,000 small tensors: restore")
def _(folder: Path) -> Contest:
    state = small_tensors()
    sealift.save(state, folder / "ours")
    safetensors.torch.save_file(state, folder / "theirs")
    return {
        "sealift": lambda: sealift.restore(state, folder / "ours"),
        "safetensors, unchecked": lambda: [
            state[name].copy_(saved)
            for name, saved in safetensors.torch.load_file(folder / "theirs").items()
        ],
    }


@case("Refusing a short stream that claims 64 GB")
def _(folder: Path) -> Contest:
    size = 64 * 10**9
    with open(folder / "hole", "wb") as file:
        file.truncate(size)
    huge = torch.from_file(file.name, shared=True, size=size, dtype=torch.uint8)
    ours = bytes(sealift.serialize(huge, checksum=False)[0])
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    theirs = len(header).to_bytes(8, "little") + header

    def refusal(error: type[Exception], load: Callable[[], object]) -> Exception:
        try:
            load()
        except error as raised:
            return raised
        raise SystemExit("a false claim was not refused")

    return {
        "sealift": lambda: refusal(sealift.Error, lambda: sealift.load(io.BytesIO(ours))),
        "safetensors": lambda: refusal(
            safetensors.SafetensorError, lambda: safetensors.torch.load(theirs)
        ),
    }


@case("340 MB: bytes round trip")
def _(folder: Path) -> Contest:
    state = transformer().state_dict()
    data = joined(state)
    return {
        "sealift": lambda: through_bytes(state),
        "safetensors": lambda: through_safetensors(state),
        "two bare copies": lambda: copy_bare(copy_bare(data)),
    }


@case("340 MB module: adopted frames round trip")
def _(folder: Path) -> Contest:
    return {
        "sealift": through_adopted_frames(transformer(), checks=True),
        "cloudpickle": lambda: through_cloudpickle(transformer()),
    }


@case("340 MB module: adopted frames, unchecked")
def _(folder: Path) -> Contest:
    return {
        "sealift": through_adopted_frames(transformer(), checks=False),
        "Dask": lambda: through_dask(transformer()),
    }


@case("10,000 small tensors: bytes round trip")
def _(folder: Path) -> Contest:
    state = small_tensors()
    return {
        "sealift": lambda: through_bytes(state),
        "safetensors": lambda: through_safetensors(state),
    }


@case("5,000 layers: frames round trip")
def _(folder: Path) -> Contest:
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(5000)))
    return {
        "sealift": lambda: sealift.deserialize(sealift.serialize(model)),
        "Dask": lambda: through_dask(model),
    }


@case("4-layer MLP of torch's classes: bytes round trip")
def _(folder: Path) -> Contest:
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.ReLU())))
    return {
        "sealift": lambda: through_bytes(model),
        "cloudpickle": lambda: through_cloudpickle(model),
    }


@case("4-layer MLP of the user's class: bytes round trip")
def _(folder: Path) -> Contest:
    model = MLP()

    def by_value() -> Any:
        module = __import__(__name__)
        cloudpickle.register_pickle_by_value(module)
        result = through_cloudpickle(model)
        cloudpickle.unregister_pickle_by_value(module)
        return result

    return {"sealift": lambda: through_bytes(model), "cloudpickle": by_value}


@case("100,000 plain records: bytes round trip")
def _(folder: Path) -> Contest:
    rng = random.Random(0)
    records = [
        {
            "id": i,
            "name": f"item {i}",
            "score": rng.random(),
            "tags": ["a", "b"],
            "seen": i % 2 == 0,
        }
        for i in range(100_000)
    ]
    return {
        "sealift": lambda: through_bytes(records),
        "pickle": lambda: pickle.loads(pickle.dumps(records, 5)),
    }
