import argparse
import json
import os
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import sealift
from support import assert_same_state, mlp, train

TOKEN = "not-for-sharing"
both_ways = pytest.mark.parametrize("background", [False, True])


def training(seed=0, width=8):
    model = mlp(seed, width)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def draws():
    return [torch.rand(2).tolist(), np.random.normal(size=1).item(), random.gauss(0, 1)]


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@both_ways
def test_a_run_resumes_with_every_generator(tmp_path, background):
    state = training()
    with sealift.Checkpointer(tmp_path / "run", keep=2, background=background) as checkpoints:
        assert checkpoints.restore(state) == 0
        for step in (1, 2, 3):
            train(*state.values())
            draws()  # An odd count of normal draws leaves one cached.
            checkpoints.save(state | {"best": step / 2}, step)
    expected = draws()
    assert sorted(os.listdir(tmp_path / "run")) == ["step-00000002.slift", "step-00000003.slift"]

    resumed = training(seed=1)
    assert sealift.Checkpointer(tmp_path / "run").restore(resumed) == 3
    assert draws() == expected
    assert resumed.pop("best") == 1.5
    train(*state.values())
    train(*resumed.values())
    assert_same_state(resumed["model"], state["model"])


def test_a_checkpoint_is_an_ordinary_file_with_only_the_state(tmp_path):
    model = mlp()
    checkpoints = sealift.Checkpointer(tmp_path)
    checkpoints.save(model, np.int64(7))
    assert_same_state(sealift.load(checkpoints.path(7)), model)
    assert list(sealift.load_state_dict(checkpoints.path(7))) == list(model.state_dict())
    saved = torch.get_rng_state()
    sealift.Checkpointer(tmp_path, rng=False).restore(mlp(seed=1))
    assert not torch.equal(torch.get_rng_state(), saved)


def test_damage_is_skipped_with_a_warning_but_never_into_a_fresh_start(tmp_path):
    checkpoints = sealift.Checkpointer(tmp_path, keep=None)
    for step in (1, 2):
        checkpoints.save({"value": step}, step)
    damage(checkpoints.path(2))
    state = {}
    with pytest.warns(RuntimeWarning, match="skipped step 2 in .*checksum"):
        assert checkpoints.restore(state) == 1
    assert (state, list(checkpoints.skipped)) == ({"value": 1}, [2])
    with pytest.raises(sealift.DamagedError, match="cannot restore step 2"):
        checkpoints.restore(state, 2)
    with pytest.raises(FileNotFoundError, match="has no step 3"):
        checkpoints.restore(state, 3)
    damage(checkpoints.path(1))
    with pytest.raises(sealift.DamagedError, match="no checkpoint in .* is whole"):
        checkpoints.restore(state)


def test_a_sound_checkpoint_that_does_not_fit_is_an_error(tmp_path):
    checkpoints = sealift.Checkpointer(tmp_path)
    checkpoints.save(training(width=8), 1)
    checkpoints.save(training(width=4), 2)
    state = training(seed=1)
    before = torch.get_rng_state()
    with pytest.raises(sealift.MismatchError, match="step-00000002.slift"):
        checkpoints.restore(state)
    assert torch.equal(torch.get_rng_state(), before)
    assert_same_state(state["model"], mlp(seed=1))


def test_saves_are_due_by_step_or_by_time(tmp_path):
    by_step = sealift.Checkpointer(tmp_path / "a", every_steps=3, every_seconds=1e9)
    assert [step for step in range(1, 8) if by_step.save_if_due({}, step)] == [3, 6]
    assert by_step.steps() == [3, 6]
    assert sealift.Checkpointer(tmp_path / "b", every_seconds=1e-12).due(1)


@both_ways
def test_globals_stay_out_unless_they_are_asked_for(tmp_path, background):
    for capture in (False, True):
        options = {"background": background, "capture_globals": capture}
        with sealift.Checkpointer(tmp_path / str(capture), **options) as checkpoints:
            checkpoints.save({"upload": lambda: TOKEN}, 1)
        assert (TOKEN.encode() in checkpoints.path(1).read_bytes()) == capture


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_background_save_holds_the_state_at_the_call(tmp_path, codec):
    whole = torch.zeros(1024, 1024)
    state = {"whole": whole, "column": torch.zeros(9, 9)[:, 0], "array": np.zeros(1 << 16)}
    with sealift.Checkpointer(tmp_path, background=True, codec=codec) as checkpoints:
        for step in range(3):
            checkpoints.save(state | {"empty": torch.zeros(0)}, step)
            for value in state.values():
                value += 1
        whole.untyped_storage().resize_(0)
    for step in range(3):
        assert all((value == step).all() for value in sealift.load(checkpoints.path(step)).values())


def test_a_background_failure_is_raised_by_the_next_call(tmp_path):
    checkpoints = sealift.Checkpointer(tmp_path, keep=1, background=True)
    checkpoints.path(2).mkdir()
    checkpoints.save({}, 1)
    for call in (checkpoints.wait, checkpoints.close, lambda: checkpoints.save({}, 3)):
        checkpoints.save({}, 2)
        with pytest.raises(IsADirectoryError, match="background save of .*step-00000002"):
            call()
    with pytest.raises(IsADirectoryError), checkpoints:
        checkpoints.save({}, 2)
    assert checkpoints.steps() == [1]


@pytest.mark.parametrize("ending", ["", "del checkpoints"])
@pytest.mark.parametrize("fails", [False, True])
def test_the_exit_waits_for_a_background_save_and_fails_with_it(tmp_path, ending, fails):
    if fails:
        (tmp_path / "step-00000001.slift").mkdir()
    code = f"""
import sealift, sys
checkpoints = sealift.Checkpointer(".", background=True)
checkpoints.save(bytes(1 << 24), 1)
{ending}
print("torch" in sys.modules)
"""
    env = os.environ | {"PYTHONPATH": os.path.dirname(sealift.__path__[0])}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (int(fails), "False\n")
    assert ("the background save of" in done.stderr) == fails
    assert fails or sealift.load(tmp_path / "step-00000001.slift") == bytes(1 << 24)


@both_ways
def test_what_cannot_be_saved_is_named_at_once(tmp_path, background):
    checkpoints = sealift.Checkpointer(tmp_path, background=background)
    with pytest.raises(sealift.Error, match="step-00000001.slift': at config.lock"):
        checkpoints.save({"config": argparse.Namespace(lock=threading.Lock())}, 1)
    checkpoints.save({}, 1)
    assert checkpoints.restore({}) == 1


def test_objects_with_state_dicts_are_saved_as_those(tmp_path):
    class Stream:
        def __init__(self, offset):
            self.offset, self.lock = offset, threading.Lock()

        def state_dict(self):
            return {"offset": self.offset}

        def load_state_dict(self, state):
            self.offset = state["offset"]

    def state(number):
        scaler = torch.amp.GradScaler("cpu", init_scale=number)
        return {"data": {"streams": (Stream(torch.tensor(number)), "name")}, "scaler": scaler}

    checkpoints = sealift.Checkpointer(tmp_path)
    checkpoints.save(state(4.0), 1)
    checkpoints.restore(target := state(2.0))
    assert target["data"]["streams"][0].offset == target["scaler"].get_scale() == 4


def test_cuda_is_left_alone_until_it_is_in_use(tmp_path, monkeypatch):
    """CPU generators stand in for those of two devices."""
    generators = (torch.Generator().manual_seed(1), torch.Generator().manual_seed(2))
    inits = []
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: bool(inits))
    monkeypatch.setattr(torch.cuda, "init", lambda: inits.append(True))
    checkpoints = sealift.Checkpointer(tmp_path)
    checkpoints.save({}, 1)
    checkpoints.restore({})
    assert not inits

    torch.cuda.init()
    checkpoints.save({}, 2)
    expected = [torch.rand(1, generator=one) for one in generators]
    inits.clear()
    checkpoints.restore({})
    assert inits
    assert [torch.rand(1, generator=one) for one in generators] == expected


def test_bad_arguments_are_refused(tmp_path):
    for option in ({"keep": 0}, {"every_steps": 1.5}, {"every_seconds": -1}, {"codec": "lz9"}):
        with pytest.raises(sealift.Error, match=next(iter(option))):
            sealift.Checkpointer(tmp_path, **option)
    checkpoints = sealift.Checkpointer(tmp_path)
    with pytest.raises(sealift.Error, match="step must be a whole number"):
        checkpoints.save(1, {})
    with pytest.raises(sealift.Error, match="send its folder"):
        pickle.dumps(checkpoints)

    class Reentrant:
        def __reduce__(self):
            checkpoints.save({}, 2)

    with pytest.raises(sealift.Error, match="in the middle of another call"):
        checkpoints.save(Reentrant(), 1)


def test_the_loader_gives_the_order_that_cpp_does():
    loader = sealift.ResumableLoader(range(7), 4, seed=3)
    first, second = (torch.cat(list(loader)).tolist() for _ in range(2))
    assert first == [4, 0, 3, 1, 2, 6, 5]
    assert second != first
    assert (sorted(second), loader.epoch, len(loader)) == (list(range(7)), 2, 2)
    short = sealift.ResumableLoader(range(7), 4, shuffle=False, drop_last=True)
    assert ([batch.tolist() for batch in short], len(short)) == ([[0, 1, 2, 3]], 1)
    with pytest.raises(sealift.MismatchError, match="8 samples .* had 7"):
        sealift.ResumableLoader(range(8)).load_state_dict(loader.state_dict())
    with pytest.raises(sealift.Error, match="sets the order itself"):
        sealift.ResumableLoader(range(8), in_order=False)


@pytest.mark.parametrize("taken", [1, 3])
def test_the_loader_resumes_after_what_it_handed_out_and_not_what_was_prefetched(taken):
    class Noisy:
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])

    def make(**options):
        return sealift.ResumableLoader(Noisy(), 2, multiprocessing_context="fork", **options)

    def rest(loader):
        return [batch.tolist() for _ in range(loader.epoch, 2) for batch in loader]

    expected = rest(make(num_workers=1))
    assert len({row[1] for batch in expected for row in batch}) == 10
    stopped, resumed = make(num_workers=2), make(num_workers=2, persistent_workers=True, seed=9)
    batches = iter(stopped)
    for _ in range(taken):
        next(batches)
    resumed.load_state_dict(stopped.state_dict())
    assert rest(resumed) == expected[taken:]


KILLED_RUN = """
    import json, os, random, signal, time, traceback
    import numpy as np, torch
    from torch import nn

    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # Its first use imports much, which the children inherit.

    class Data:
        def __len__(self): return 40
        def __getitem__(self, i): return torch.arange(8.0).mul(i).sin() + torch.randn(8) / 9

    def run(folder, pulse, background):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        model = nn.Sequential(nn.Linear(8, 4096), nn.Dropout(), nn.Linear(4096, 8))
        optimizer = torch.optim.Adam(model.parameters())
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
        loader = sealift.ResumableLoader(Data(), 4, num_workers=WORKERS)
        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
        checkpoints = sealift.Checkpointer(folder, keep=1, every_steps=2, background=background)
        step = checkpoints.restore(state)
        os.write(pulse, bytes([step]))
        while loader.epoch < 6:
            for x in loader:
                ((model(x) - x).square().mean() * (random.random() + np.random.rand())).backward()
                optimizer.step()
                optimizer.zero_grad()
                step += 1
                os.write(pulse, b".")
                checkpoints.save_if_due(state, step)
            scheduler.step()
        checkpoints.close()
        sealift.save(model, f"{folder}.slift")

    def live(folder, background, steps=None, delay=0):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.setpgid(0, 0)
            try:
                run(folder, writing, background)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writing)
        first = os.read(reading, 1)[0]
        if steps is not None:
            for _ in range(steps):
                os.read(reading, 1)
            time.sleep(delay)
            os.killpg(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] in (0, signal.SIGKILL)
        return first

    dice = random.Random(1)
    live("unbroken", False)
    starts = [live("killed", i % 2, dice.randint(1, 8), dice.random() / 200) for i in range(8)]
    print(json.dumps([*starts, live("killed", True)]))
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_that_is_killed_at_random_ends_bit_equal(script, tmp_path, workers):
    starts = json.loads(script(KILLED_RUN.replace("WORKERS", str(workers))))
    assert starts == sorted(starts)
    assert any(step % 10 for step in starts), "no restart was in mid-epoch"
    killed, unbroken = (tmp_path / "sender" / f"{name}.slift" for name in ("killed", "unbroken"))
    assert_same_state(sealift.load(killed), sealift.load(unbroken))
