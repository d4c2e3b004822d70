"""Times a model's way off a GPU and back, beside the bus's speed and beside sealift's peers."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

import sealift
from cases import Contest, sync
from run import medians

State = dict[str, torch.Tensor]
BUS = "pinned copy"
# The least that each peer's time divided by sealift's should be.
TARGETS = {BUS: 0.8, "torch": 3, "safetensors": 2}


def model_state(layers: int, device: torch.device) -> State:
    made = (nn.TransformerEncoderLayer(2048, 16, 8192, device=device) for _ in range(layers))
    return nn.Sequential(*made).state_dict()


def contests(
    state: State, size: int, device: torch.device, folder: Path
) -> Iterator[tuple[str, Contest]]:
    """In order, since the loads read what the saves wrote."""
    ours, theirs, torchs = folder / "a.slift", folder / "a.safetensors", folder / "a.pt"
    there = torch.ones(size, dtype=torch.uint8, device=device)
    pinned = torch.ones(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    to_frames: Contest = {
        "sealift": lambda: sealift.serialize(state),
        BUS: lambda: pinned.copy_(there, non_blocking=True),
    }
    yield "device to host frames", to_frames
    save: Contest = {
        "sealift": lambda: sealift.save(state, ours),
        "torch": lambda: (torch.save(state, torchs), sync(torchs)),
        "safetensors": lambda: (safetensors.torch.save_file(state, theirs), sync(theirs)),
    }
    yield "save, with fsync", save
    load: Contest = {
        "sealift": lambda: sealift.load(ours, device=device),
        "torch": lambda: torch.load(torchs, map_location=device),
        "safetensors": lambda: safetensors.torch.load_file(theirs, device=str(device)),
    }
    for work in load.values():
        torch.testing.assert_close(work(), state, rtol=0, atol=0)
    yield "cached file to device", load | {BUS: lambda: there.copy_(pinned, non_blocking=True)}


def finished(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """So that the copies which `work` only queues are timed too."""
    return lambda: (work(), torch.get_device_module(device).synchronize(device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cpu only checks this program")
    parser.add_argument("--layers", type=int, default=20, help="of 201 MB each")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", default=".", help="where three copies of the model are saved")
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("These benchmarks need a GPU, and this process sees none.")
    state = model_state(options.layers, device)
    size = sum(tensor.nbytes for tensor in state.values())
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device}, not a GPU"
    print(f"{size / 1e9:.2f} GB in {len(state)} tensors on {name}; torch {torch.__version__}\n")
    print("| Work | sealift, GB/s | Peer | Peer, GB/s | Ratio | Target |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for title, contest in contests(state, size, device, Path(folder)):
            waiting = {who: finished(work, device) for who, work in contest.items()}
            rates = {who: size / 1e9 / t for who, t in medians(waiting, options.rounds).items()}
            ours = rates.pop("sealift")
            for peer, theirs in rates.items():
                row = f"{title} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.2f}"
                print(f"| {row} | {TARGETS[peer]} |", flush=True)


if __name__ == "__main__":
    main()
