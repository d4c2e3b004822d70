"""Python and a real LibTorch program, each reading what the other wrote."""

import dataclasses
import enum
import os
import pathlib
import subprocess

import pytest
import torch
from torch import nn

import sealift
from support import train

PEER = pathlib.Path(os.environ.get("SEALIFT_BUILD", ""), "tests/python/sealift_libtorch_peer")
pytestmark = pytest.mark.skipif("SEALIFT_BUILD" not in os.environ, reason="needs the C++ build")


class Split(enum.Enum):
    TRAIN = 0
    TEST = 1


@sealift.register
@dataclasses.dataclass
class Sample:
    label: int
    weight: float


@dataclasses.dataclass
class RunSettings:
    steps: int = 0
    name: str = "é"
    split: Split = Split.TEST
    clip: float | None = None
    samples: list = dataclasses.field(default_factory=lambda: [Sample(1, 0.5), Sample(2, 1.5)])
    folders: dict = dataclasses.field(default_factory=lambda: {"out": pathlib.Path("runs")})


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(4, 8, False), nn.BatchNorm1d(8), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.norm(self.body(x)).tanh())


def start(seed, **options):
    torch.manual_seed(seed)
    model = Net()
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), **options)}


def through_cpp(run, steps=0, tensors=()):
    sent = sealift.dumps(run | {"settings": RunSettings(steps), "tensors": list(tensors)})
    return subprocess.run([PEER], input=sent, capture_output=True, timeout=120)


def test_training_goes_on_in_libtorch_and_then_in_python_again():
    run = start(0, lr=0.01, betas=(0.8, 0.9), weight_decay=0.1)
    train(*run.values())
    done = through_cpp(run, steps=1)
    assert done.returncode == 0, done.stderr
    train(*run.values(), steps=1)
    weights = sealift.load_state_dict(done.stdout, at="model")
    torch.testing.assert_close(weights, run["model"].state_dict())

    back = start(1, lr=5.0)
    sealift.restore(back | {"tensors": []}, done.stdout)
    for one in (run, back):
        train(*one.values())
    torch.testing.assert_close(back["model"].state_dict(), run["model"].state_dict())
    with pytest.raises(sealift.UnsupportedError, match=r"saved from C\+\+.*sealift\.restore"):
        sealift.loads(done.stdout)


def test_dataclasses_meet_aggregates_and_tensors_keep_their_layouts():
    sealift.register(RunSettings, "Settings")
    base = torch.arange(6.0)
    quantized = torch.quantize_per_tensor(base, 0.5, 0, torch.quint8)
    sent = [base, base[2:], base.bfloat16(), torch.eye(2).to_sparse_csr(), quantized]
    done = through_cpp(start(0), tensors=sent)
    assert done.returncode == 0, done.stderr
    back = start(1) | {"settings": None, "tensors": None}
    sealift.restore(back, done.stdout)
    assert back["settings"] == RunSettings(name="é in C++", folders={"out": "runs"})
    torch.testing.assert_close(back["tensors"], sent)
    back["tensors"][0][2] = 9
    assert back["tensors"][1][0] == 9


def test_an_option_that_libtorch_lacks_is_refused():
    assert b"no option 'maximize'" in through_cpp(start(0, maximize=True)).stderr
