import copy
import io
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import sealift
from support import assert_same_state, assert_same_tensor, mlp, train


class Two(nn.Module):
    def __init__(self, order="ab", seed=0):
        super().__init__()
        torch.manual_seed(seed)
        for name in order:
            self.add_module(name, nn.Linear(4, 4))

    def forward(self, x):
        return self.b(self.a(x).tanh())


def run_of(model, lr=0.1, optimizer=torch.optim.Adam):
    optimizer = optimizer(model.parameters(), lr=lr)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.9**epoch)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def assert_go_on_alike(one, other):
    train(*one.values())
    train(*other.values())
    for name, expected in one["model"].state_dict().items():
        assert_same_tensor(other["model"].state_dict()[name], expected)


@pytest.mark.parametrize("source", ["path", "stream", "bytes", "frames", "zstd"])
def test_state_follows_names_and_the_saved_options_win(source, path):
    saved, target = run_of(Two()), run_of(Two("ba", seed=1), lr=5.0)
    train(*saved.values())
    sealift.save(saved, path, codec="zstd" if source == "zstd" else "none")
    data = path.read_bytes()
    for _ in range(2):
        train(*target.values())
        sources = {"stream": io.BytesIO(data), "bytes": data, "frames": [data[:99], data[99:]]}
        assert not sealift.restore(target, sources.get(source, path))
    assert_go_on_alike(saved, target)


def test_restoring_needs_none_of_the_messages_classes(worker, path):
    saved = run_of(Two())
    train(*saved.values())
    sealift.save(saved, path)

    def restore():
        model = nn.ModuleDict({"a": nn.Linear(4, 4), "b": nn.Linear(4, 4)})
        target = run_of(model)
        sealift.restore(target, path)
        return model, target["scheduler"].last_epoch

    model, epoch = worker(restore)
    assert_same_state(model, saved["model"])
    assert epoch == 2


def test_a_dict_of_state_dicts_restores_too(path):
    saved, target = run_of(mlp()), run_of(mlp(seed=1), lr=3.0)
    train(*saved.values())
    sealift.save({name: one.state_dict() for name, one in saved.items()}, path)
    sealift.restore(target, path)
    assert_go_on_alike(saved, target)


def test_parts_can_be_restored_one_by_one(path):
    saved, target = run_of(Two()), run_of(Two("ba", seed=1))
    train(*saved.values())
    sealift.save(saved, path)
    with pytest.raises(sealift.MismatchError, match="restore the model together"):
        sealift.restore(target["optimizer"], path, at="optimizer")
    for name, one in target.items():
        sealift.restore(one, path, at=name)
    assert_go_on_alike(saved, target)
    with pytest.raises(sealift.MismatchError, match="nothing named 'modle'; it has 'model'"):
        sealift.restore(target, path, at="modle")


def test_lbfgs_resumes():
    saved, target = (run_of(Two(seed=i), optimizer=torch.optim.LBFGS) for i in range(2))
    train(*saved.values(), steps=1)
    sealift.restore(target, sealift.dumps(saved))
    assert_go_on_alike(saved, target)


def test_fp32_moments_on_half_parameters_keep_their_bits():
    saved, target = (run_of(Two(seed=i).bfloat16()) for i in range(2))
    moment = torch.randn(4, 4)
    saved["optimizer"].state[saved["model"].a.weight] = {
        "step": torch.tensor(1.0),
        "exp_avg": moment,
    }
    sealift.restore(target, sealift.dumps(saved))
    assert_same_tensor(target["optimizer"].state[target["model"].a.weight]["exp_avg"], moment)


def test_a_run_stopped_in_mid_epoch_goes_on_bit_equal(path):
    def start(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 9), nn.Dropout(), nn.Linear(9, 1))
        optimizer = torch.optim.AdamW(model.parameters())
        return {"model": model, "optimizer": optimizer, "rng": torch.default_generator, "order": []}

    def go_on(run, steps):
        for _ in range(steps):
            run["order"] = run["order"] or torch.randperm(5).tolist()
            run["model"](torch.full((4,), run["order"].pop() + 0.5)).sum().backward()
            run["optimizer"].step()

    unbroken = start(0)
    go_on(unbroken, 7)
    sealift.save(unbroken, path)
    go_on(unbroken, 6)
    resumed = start(1)
    sealift.restore(resumed, path)
    go_on(resumed, 6)
    assert_same_state(resumed["model"], unbroken["model"])


def test_values_and_other_stateful_objects_are_restored():
    class Tracker:
        def __init__(self, seed):
            self.model, self.best = mlp(seed), seed

    def state(seed):
        generators = [random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0 + seed)
        return {"rng": generators, "scaler": scaler, "tracker": Tracker(seed), "log": [seed] * seed}

    saved, target = state(3) | {"epoch": 4}, state(1)
    handles = copy.copy(target["rng"]), target["scaler"], target["tracker"]
    sealift.restore(target, sealift.dumps(saved))
    assert [one.random() for one in handles[0]] == [one.random() for one in saved["rng"]]
    assert (handles[1].get_scale(), handles[2].best) == (5, 3)
    assert (target["log"], target["epoch"]) == ([3, 3, 3], 4)
    assert_same_state(handles[2].model, saved["tracker"].model)


def test_modes_gradients_and_frozen_parameters_come_from_a_saved_module():
    saved, target = mlp(), mlp(seed=1)
    saved[1].eval()
    saved[0].bias.requires_grad_(False)
    saved[0].weight.grad, target[3].weight.grad = torch.ones(8, 4), torch.ones(2, 8)
    sealift.restore(target, sealift.dumps(saved))
    assert [one.training for one in target] == [True, False, True, True]
    assert (target[0].bias.requires_grad, target[3].weight.grad) == (False, None)
    assert target[0].weight.grad.sum() == 32


def test_wrappers_are_reconciled_and_a_real_child_named_module_is_left_alone():
    def holder(seed):
        return nn.ModuleDict({"module": mlp(seed), "head": nn.Linear(2, 2)})

    wrappers = [
        lambda m: m,
        nn.DataParallel,
        lambda m: torch.compile(nn.DataParallel(m), backend="eager"),
    ]
    for wrap_saved in wrappers:
        for wrap_target in wrappers:
            saved, target = holder(0), holder(1)
            sealift.restore(wrap_target(target), sealift.dumps(wrap_saved(saved).state_dict()))
            assert_same_state(target, saved)
    with pytest.raises(sealift.MismatchError, match=r"not in the target: module\.0\.weight"):
        sealift.restore(mlp(), sealift.dumps(holder(0)))


def test_one_error_lists_every_mismatch_and_the_target_is_unchanged():
    saved = {
        "model": nn.ModuleDict({"body": mlp(width=5), "old": nn.PReLU(), "same": nn.PReLU(init=9)})
    }
    model = nn.ModuleDict({"body": mlp(1), "new": nn.PReLU(), "same": nn.PReLU()})
    model.body[3].bias.data = model.body[3].bias.double()
    before, data = copy.deepcopy(model), sealift.dumps(saved | {"step": 5})
    target = {"model": model, "step": 0}
    with pytest.raises(sealift.MismatchError) as caught:
        sealift.restore(target, data)
    for line in (
        "missing from the message: model.new.weight",
        "not in the target: model.old.weight",
        "model.body.0.weight has shape [8, 4], but the message has [5, 4]",
        "model.body.1.running_mean has shape [8], but the message has [5]",
        "model.body.3.bias has dtype torch.float64, but the message has torch.float32",
    ):
        assert line in str(caught.value)
    assert_same_state(model, before)
    assert target["step"] == 0

    report = sealift.restore(target, data, strict=False)
    assert (report.missing, report.unexpected) == (["model.new.weight"], ["model.old.weight"])
    assert len(report.mismatched) == 8
    assert (model.same.weight.item(), target["step"]) == (9, 5)
    assert_same_state(model.body, before.body)


def test_another_optimizer_or_scheduler_is_a_mismatch():
    target = run_of(Two(), optimizer=torch.optim.SGD)
    target["scheduler"] = lr_scheduler.StepLR(target["optimizer"], 1)
    with pytest.raises(sealift.MismatchError) as caught:
        sealift.restore(target, sealift.dumps(run_of(Two())))
    assert "is a torch.optim.SGD, but the message has a torch.optim.Adam" in str(caught.value)
    assert "is a StepLR, but the message has a LambdaLR" in str(caught.value)


def test_a_tie_in_the_target_needs_equal_saved_values():
    target = Two()
    target.b.weight = target.a.weight
    with pytest.raises(sealift.MismatchError, match=r"b\.weight is tied to a\.weight"):
        sealift.restore(target, sealift.dumps(Two()))


def test_damage_anywhere_leaves_the_target_unchanged(path):
    sealift.save(mlp(width=30_000), path)
    data = bytearray(path.read_bytes())
    data[-100_000] ^= 1
    path.write_bytes(data)
    target = mlp(1, width=30_000)
    with pytest.raises(sealift.DamagedError, match=r"3\.weight"):
        sealift.restore(target, path)
    assert_same_state(target, mlp(1, width=30_000))


class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.notes, self.loads = nn.Parameter(torch.zeros(1)), None, 0
        self.register_load_state_dict_pre_hook(self.rename)

    @staticmethod
    def rename(module, state, prefix, *rest):
        module.loads += 1
        if prefix + "gamma" in state:
            state[prefix + "scale"] = state.pop(prefix + "gamma")

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, notes):
        self.notes = notes


def test_load_hooks_run_once_and_extra_state_is_set():
    saved, target = Renamed(), Renamed()
    saved.notes = {"words": ["a"], "table": torch.ones(1)}
    sealift.restore(target, sealift.dumps(saved))
    assert (target.notes, target.loads) == (saved.notes, 1)
    assert sealift.load_state_dict(sealift.dumps(saved))["_extra_state"] == saved.notes
    sealift.restore(target, sealift.dumps({"gamma": torch.ones(1), "_extra_state": "old"}))
    assert (target.scale.item(), target.notes, target.loads) == (1, "old", 2)


def test_what_load_hooks_do_not_put_right_is_undone():
    target = Renamed()
    data = sealift.dumps({"gamma": torch.ones(1), "beta": torch.ones(1), "_extra_state": "new"})
    with pytest.raises(sealift.MismatchError, match="not in the target: beta"):
        sealift.restore(target, data)
    assert (target.scale.item(), target.notes) == (0, None)


def test_a_lazy_module_takes_the_saved_shapes():
    saved, target = nn.Linear(3, 2), nn.LazyLinear(2)
    sealift.restore(target, sealift.dumps(saved))
    assert_same_state(target, saved)


def tied_with_cache():
    model = Two()
    model.b.weight = model.a.weight
    model.register_buffer("cache", torch.arange(3), persistent=False)
    model.mask = torch.ones(2)
    return model


def test_a_model_on_the_meta_device_gets_memory_and_keeps_its_ties(path):
    saved = run_of(tied_with_cache())
    train(*saved.values())
    with torch.device("meta"):
        target = run_of(tied_with_cache())
    model = target["model"]
    with pytest.raises(sealift.MismatchError, match="cache is on the meta device"):
        sealift.restore(model, sealift.dumps(saved["model"].state_dict()))
    sealift.save(saved, path)
    sealift.restore(target, path)
    assert model.b.weight is model.a.weight
    assert (model.cache.tolist(), model.mask.tolist()) == ([0, 1, 2], [1, 1])
    assert_go_on_alike(saved, target)


def test_restored_state_does_not_depend_on_the_file(path):
    saved, target = (run_of(mlp(seed, width=20_000)) for seed in range(2))
    train(*saved.values())
    sealift.save(saved | {"log": [torch.ones(1 << 16)]}, path)
    whole = target | {"log": []}
    sealift.restore(whole, path)
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert whole["log"][0].sum() == 1 << 16
    assert_go_on_alike(saved, target)


def test_names_that_collide_are_both_kept():
    state = sealift.load_state_dict(
        sealift.dumps({"a.b": torch.ones(1), "a": {"b": torch.zeros(1)}})
    )
    assert {name: one.item() for name, one in state.items()} == {"a.b": 1, "a.b#2": 0}
