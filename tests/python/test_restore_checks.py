"""What restore refuses, and the less usual things that a target holds."""

import argparse
import copy
import dataclasses
import enum
import functools
import types
import uuid

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, lr_scheduler

import sealift
from support import assert_same_state, mlp, train


def trained(model, optimizer=Adam):
    optimizer = optimizer(model.parameters())
    train(model, optimizer)
    return optimizer


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        (lambda: trained(mlp(), SGD).state_dict(), "options that the message lacks: amsgrad"),
        (lambda: trained(mlp(width=3)).state_dict(), r"exp_avg has shape \[8, 4\]"),
    ],
)
def test_an_optimizers_state_dict_must_fit(state, problem):
    model = mlp(1)
    data = sealift.dumps({"model": mlp(), "optimizer": state()})
    with pytest.raises(sealift.MismatchError, match=problem):
        sealift.restore({"model": model, "optimizer": Adam(model.parameters())}, data)
    assert_same_state(model, mlp(1))


def test_a_schedulers_state_dict_must_fit():
    optimizer = trained(mlp())
    data = sealift.dumps(lr_scheduler.StepLR(optimizer, 1).state_dict())
    with pytest.raises(sealift.MismatchError, match="missing from the message: T_max"):
        sealift.restore(lr_scheduler.CosineAnnealingLR(optimizer, 5), data)


def test_equal_parameters_are_not_told_apart_by_guessing():
    pair = nn.ParameterList([torch.ones(2), torch.ones(2)])
    optimizer = Adam(pair.parameters(), lr=0)
    (pair[0].sum() + 5 * pair[1].sum()).backward()
    optimizer.step()
    with pytest.raises(sealift.MismatchError, match="single out no saved parameter"):
        sealift.restore(Adam(list(pair)[::-1]), sealift.dumps(optimizer))


def test_a_meta_model_that_does_not_fit_stays_on_meta():
    with torch.device("meta"):
        target = mlp()
        target[1] = nn.BatchNorm1d(3)
    with pytest.raises(sealift.MismatchError, match=r"1\.weight has shape \[3\]"):
        sealift.restore(target, sealift.dumps(mlp()))
    assert target[0].weight.is_meta


def test_a_failure_in_the_targets_own_method_says_that_it_is_partly_restored():
    class Picky:
        def load_state_dict(self, state):
            raise ValueError("no")

    with pytest.raises(sealift.Error, match="partly restored: ValueError: no"):
        sealift.restore([mlp(1), Picky()], sealift.dumps([mlp(), {}]))


@dataclasses.dataclass(slots=True)
class State:
    model: nn.Module
    losses: list


class Average:
    def __init__(self, model):
        self.parameters, self.count = list(model.parameters()), 0

    def __setstate__(self, state):
        vars(self).update(state)


def warm_up(epoch, steps):
    return epoch / steps


def test_state_is_found_in_slots_helpers_and_a_modules_attributes():
    def start(seed):
        model = mlp(seed)
        model.optimizer = Adam(model.parameters())
        scheduler = lr_scheduler.LambdaLR(model.optimizer, functools.partial(warm_up, steps=9))
        return {"state": State(model, [torch.ones(1)]), "ema": Average(model), "lr": scheduler}

    saved, target = start(0), start(1)
    handles, model = copy.copy(target), target["state"].model
    train(saved["state"].model, saved["lr"].optimizer, saved["lr"])
    saved["state"].losses.append(torch.zeros(1))
    saved["ema"].count = 3
    sealift.restore(target, sealift.dumps(saved))
    assert_same_state(model, saved["state"].model)
    assert model.optimizer.state[model[0].weight]["step"] == 2
    assert (len(handles["state"].losses), handles["lr"].last_epoch, handles["ema"].count) == (
        2,
        2,
        3,
    )
    assert handles["ema"].parameters[0] is model[0].weight


class Stopper:
    def __init__(self, best=9.0):
        self.best = best
        self.settings = Settings()


class Phase(enum.Enum):
    FIRST = 0
    LAST = 7


class Settings:
    patience = 3


def plain_objects(number):
    return {
        "stopper": Stopper(number),
        "progress": types.SimpleNamespace(epoch=number),
        "args": [argparse.Namespace(rate=number)],
        "counts": np.full(2, number),
        "phase": Phase(number),
        "id": uuid.UUID(int=number),
    }


def test_plain_objects_are_restored_in_place_and_need_no_trust():
    target = plain_objects(0)
    held = target | {"args": target["args"][0]}
    sealift.restore(target, sealift.dumps(plain_objects(7)))
    assert (held["stopper"].best, held["progress"].epoch, held["counts"][1]) == (7, 7, 7)
    assert target["args"][0].rate == 7
    assert (held["id"].int, target["id"].int, target["phase"]) == (0, 7, Phase.LAST)


def test_one_object_in_the_target_does_not_stand_for_two_in_the_message():
    target = dict.fromkeys("ab", types.SimpleNamespace(n=0))
    sealift.restore(target, sealift.dumps({key: types.SimpleNamespace(n=key) for key in "ab"}))
    assert (target["a"].n, target["b"].n) == ("a", "b")

    tied = dict.fromkeys("ab", torch.zeros(1))
    with pytest.raises(sealift.MismatchError, match="b is tied to a, but differs"):
        sealift.restore(tied, sealift.dumps({"a": torch.ones(1), "b": torch.zeros(1)}))
    sealift.restore(tied, sealift.dumps({"a": torch.ones(1), "b": torch.ones(1)}))
    assert tied["b"].item() == 1


def test_a_loader_that_was_saved_whole_resumes():
    def loader():
        return sealift.ResumableLoader(torch.arange(8), 2)

    saved, target = loader(), loader()
    next(iter(saved))
    sealift.restore({"loader": target}, sealift.dumps({"loader": saved}))
    assert torch.cat(list(target)).tolist() == torch.cat(list(saved)).tolist()
