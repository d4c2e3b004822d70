"""Times the sealift command beside the nearest way to do its work in Python. The command's time is
that of its whole process. The peer's leaves out Python's start and its imports."""

import argparse
import gc
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import blosc2
import safetensors
import safetensors.torch
import torch

import sealift
from cases import MLP, sync, transformer
from run import medians, room_for, seconds

HEADER = """\
| Input | Command | Whole process, ms | Peer | Peer without start-up, ms | Ratio |
|---|---|---|---|---|---|"""
PROGRAM = Path(__file__).resolve().parents[2] / "build/src/cli/sealift"
State = dict[str, torch.Tensor]
Work = Callable[[], object]


def command(*arguments: str | Path, status: int = 0) -> Work:
    def work() -> None:
        done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)
        if done.returncode != status:
            raise RuntimeError(f"{done.args} ended with {done.returncode}: {done.stderr}")

    return work


def list_tensors(path: Path) -> object:
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        slices = {name: file.get_slice(name) for name in names}
        return [f"{name}: {one.get_dtype()} {one.get_shape()}" for name, one in slices.items()]


def check_crcs(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        return archive.testzip()


def largest_gaps(first: Path, second: Path) -> object:
    a, b = map(safetensors.torch.load_file, (first, second))
    return [(a[name] - b[name]).abs().max() for name in a if not torch.equal(a[name], b[name])]


def compress(source: Path, target: Path) -> None:
    with open(target, "wb") as file:
        for tensor in safetensors.torch.load_file(source).values():
            options = {"codec": blosc2.Codec.ZSTD, "clevel": 1, "typesize": tensor.itemsize}
            file.write(blosc2.compress2(tensor.numpy(), **options))
    sync(target)


def contests(state: State, folder: Path) -> dict[str, tuple[Work, str, Work]]:
    """For each command: its work, and its peer's name and work. All that is written is synced."""

    def saved(name: str, tensors: State) -> tuple[Path, Path]:
        paths = folder / f"{name}.slift", folder / f"{name}.safetensors"
        sealift.save(tensors, paths[0])
        safetensors.torch.save_file(tensors, paths[1])
        sync(paths[1])
        return paths

    (ours, flat), (copy, flat_copy) = saved("a", state), saved("copy", state)
    later, flat_later = saved("later", {name: one + 1e-3 for name, one in state.items()})
    torch.save(state, pt := folder / "a.pt")
    sync(pt)
    out = folder / "out"
    return {
        "inspect": (command("inspect", ours), "safe_open", lambda: list_tensors(flat)),
        "verify": (command("verify", ours), "the CRCs of a .pt file", lambda: check_crcs(pt)),
        "diff, equal": (
            command("diff", ours, copy),
            "load_file + torch.equal",
            lambda: largest_gaps(flat, flat_copy),
        ),
        "diff, all changed": (
            command("diff", ours, later, status=1),
            "load_file + max abs",
            lambda: largest_gaps(flat, flat_later),
        ),
        "convert to float": (
            command("convert", ours, out, "--codec", "float"),
            "load_file + Blosc2",
            lambda: compress(flat, out),
        ),
        "convert to safetensors": (
            command("convert", ours, out, "--to", "safetensors"),
            "torch.load(mmap) + save_file",
            lambda: (safetensors.torch.save_file(torch.load(pt, mmap=True), out), sync(out)),
        ),
        "convert from safetensors": (
            command("convert", flat, out, "--to", "sealift"),
            "load_file + torch.save",
            lambda: (torch.save(safetensors.torch.load_file(flat), out), sync(out)),
        ),
    }


def start_python() -> None:
    subprocess.run([sys.executable, "-c", "import safetensors.torch"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    inputs = {"17 kB": MLP().state_dict(), "340 MB": transformer().state_dict()}
    gc.freeze()
    print(HEADER)
    for name, state in inputs.items():
        room = room_for(sum(tensor.nbytes for tensor in state.values()) // 2)
        with tempfile.TemporaryDirectory(dir=".") as folder:
            for work, (ours, peer, theirs) in contests(state, Path(folder)).items():
                own, other = medians({"sealift": ours, peer: theirs}, rounds, room).values()
                row = (name, work, f"{own * 1e3:.3g}", peer, f"{other * 1e3:.4g}")
                print("|", " | ".join(row), f"| {other / own:.2f} |", flush=True)
    start = min(seconds(start_python, room_for(0)) for _ in range(2))
    print(f"\nStarting Python and importing torch would add {start * 1e3:.0f} ms to each peer.")


if __name__ == "__main__":
    main()
