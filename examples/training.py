"""A training loop and a score, for the examples that run on an engine."""

import fashion
import torch
from torch import nn


def train(model: nn.Module, optimizer: torch.optim.Optimizer, count: int = 2000) -> None:
    """One epoch on the first `count` images, on the model's device."""
    device = next(model.parameters()).device
    images, labels = fashion.load(count)
    model.train()
    for batch in torch.randperm(count).split(50):
        optimizer.zero_grad()
        logits = model(images[batch].to(device))
        nn.functional.cross_entropy(logits, labels[batch].to(device)).backward()
        optimizer.step()


def accuracy(model: nn.Module) -> float:
    """On images that train() does not see."""
    images, labels = (part[4000:] for part in fashion.load(5000))
    with torch.no_grad():
        logits = model.eval()(images.to(next(model.parameters()).device))
    return (logits.argmax(1).cpu() == labels).float().mean().item()
