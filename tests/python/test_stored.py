"""Files that version 0.1.0 wrote, which every later version must open. Never rewrite them."""

import enum
import fractions
import pathlib

import numpy as np
import pytest
import torch
from torch import nn

import sealift
from support import assert_same_tensor

STORED = pathlib.Path(__file__).parents[1] / "stored"
RAMP = torch.arange(5000.0) % 251 / 64


@pytest.mark.parametrize("codec", ["none", "zstd", "float"])
def test_data_from_python_opens_without_trust(codec):
    saved = sealift.load(STORED / f"data-{codec}.slift")
    assert_same_tensor(saved["ramp"], RAMP)
    assert_same_tensor(saved["half"], RAMP.bfloat16())
    assert saved["view"].data_ptr() == saved["ramp"][8:].data_ptr()
    assert saved["sparse"].to_dense().tolist() == [[1, 0], [0, 1]]
    assert saved["array"].tolist() == [[0, 1], [2, 3]]
    assert saved["rng"].random() == np.random.default_rng(1).random()
    plain = [2**70, "é", b"b", {1}, pathlib.Path("a"), fractions.Fraction(1, 3), np.float32(2)]
    assert saved["plain"] == [*plain, torch.float16, torch.device("cpu"), torch.Size([2])]
    model, optimizer = saved["model"], saved["optimizer"]
    assert model(torch.ones(2)).shape == (1,)
    assert optimizer.state[model[0].bias]["exp_avg"].item() == pytest.approx(0.1)


def test_carried_code_runs():
    net, scaled = sealift.load(STORED / "code.slift", trusted=True)
    assert (net(torch.ones(1)).item(), scaled(2)) == (12, 6)
    assert isinstance(net.config.mode, enum.Enum)
    with pytest.raises(sealift.LeftOutError, match="'TOKEN'"):
        net.token()


def test_a_run_from_libtorch_restores():
    layers = {"body": nn.Linear(4, 8, False), "norm": nn.BatchNorm1d(8), "head": nn.Linear(8, 2)}
    model = nn.ModuleDict(layers)
    run = {"model": model, "optimizer": torch.optim.Adam(model.parameters()), "tensors": []}
    sealift.restore(run, STORED / "libtorch.slift")
    assert_same_tensor(run["tensors"][0], RAMP[:9])
    assert run["optimizer"].state[model.head.bias]["step"] == 2


def test_a_checkpoint_folder_restores():
    state = {"weights": torch.zeros(9)}
    with torch.random.fork_rng(devices=[]):
        assert sealift.Checkpointer(STORED / "checkpoints").restore(state) == 7
        assert torch.initial_seed() == 5
    assert_same_tensor(state["weights"], RAMP[:9])
