"""Trains on Fashion-MNIST with DDP. Kill it at any moment, and the same command resumes.

    torchrun --nproc-per-node 2 examples/ddp.py runs/fashion

`train` takes its rank from the environment, as the function of a Kubeflow training job does. There,
put the folder on a volume that outlives the pods.
"""

import argparse
import os
from pathlib import Path

import fashion
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

import sealift


def train(folder: Path, epochs: int, samples: int | None, every_steps: int) -> None:
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(dist.get_rank())  # Each rank has its own dropout masks.

    model = DistributedDataParallel(fashion.Net().to(device))
    criterion = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters())
    loader = sealift.ResumableLoader(TensorDataset(*fashion.load(samples)), batch_size=64)
    state = {"model": model, "optimizer": optimizer, "loader": loader}

    with sealift.Checkpointer(folder, every_steps=every_steps, background=True) as checkpoints:
        step = checkpoints.restore(state)
        print(f"rank {dist.get_rank()} starts after step {step}\n", end="", flush=True)
        while loader.epoch < epochs:
            for images, labels in loader:
                loss = criterion(model(images.to(device)), labels.to(device))
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                step += 1
                checkpoints.save_if_due(state, step)

    if dist.get_rank() == 0:
        sealift.save(model, folder / "model.slift")  # It loads as a plain Net.
        print(f"saved {folder / 'model.slift'} after {step} steps")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on Fashion-MNIST under torchrun.")
    parser.add_argument("folder", type=Path, help="for the checkpoints and the trained model")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--samples", type=int, help="train on this many images, and not all")
    parser.add_argument("--every-steps", type=int, default=100)
    train(**vars(parser.parse_args()))
