"""What a Checkpointer makes of the objects in a state."""

import collections
import dataclasses

import pytest
import torch

import sealift
from support import assert_same_state, mlp, train


def resume(folder, saved, target):
    sealift.Checkpointer(folder).save(saved, 1)
    assert sealift.Checkpointer(folder).restore(target) == 1


class Stateful:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_an_optimizer_that_wraps_another_keeps_that_ones_state(tmp_path):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, base):
            super().__init__(base.param_groups, base.defaults)
            self.base = base

        def step(self, closure):
            self.base.step(closure)

        def state_dict(self):
            return self.base.state_dict()

        def load_state_dict(self, state):
            self.base.load_state_dict(state)

    first, second = (
        {"model": model, "optimizer": Wrapper(torch.optim.Adam(model.parameters()))}
        for model in (mlp(1), mlp(2))
    )
    train(**first)
    resume(tmp_path, first, second)
    train(**first)
    train(**second)
    assert_same_state(second["model"], first["model"])


def test_a_subclass_of_dict_or_of_a_scheduler_has_its_own_methods_called(tmp_path):
    class Best(Stateful, dict):
        pass

    class Scheduler(Stateful, torch.optim.lr_scheduler.StepLR):
        pass

    target = {"best": Best({}), "scheduler": Scheduler({"count": 0})}
    best, scheduler = target.values()
    resume(tmp_path, {"best": Best({"loss": 1}), "scheduler": Scheduler({"count": 2})}, target)
    assert (best.state, scheduler.state) == ({"loss": 1}, {"count": 2})


@pytest.mark.parametrize("state", [[(1, 2), (1, 3)], (0.9, 0.8), 7])
def test_a_state_dict_that_is_no_dict_comes_back_as_it_was(tmp_path, state):
    target = Stateful(None)
    resume(tmp_path, {"it": Stateful(state)}, {"it": target})
    assert target.state == state


def test_a_state_dict_that_could_not_be_told_from_its_object_is_refused(tmp_path):
    with pytest.raises(sealift.UnsupportedError, match=r"state_dict\(\) gave a Stateful"):
        sealift.Checkpointer(tmp_path).save(Stateful(Stateful(1)), 1)


def test_plain_containers_are_refilled_so_that_the_programs_own_names_hold(tmp_path):
    history, losses, recent, shared = [], [], collections.deque(maxlen=2), []
    target = {"history": history, "log": {"loss": losses, "old": 1}, "recent": recent}
    saved = {"history": [1, 2], "log": {"loss": [3]}, "recent": collections.deque([4], maxlen=2)}
    target |= {"a": shared, "b": shared}
    saved |= {"a": [5], "b": [6]}
    resume(tmp_path, saved, target)
    assert target == saved
    assert (history, losses, list(recent)) == ([1, 2], [3], [4])


def test_a_loader_inside_an_object_leaves_its_data_out_and_takes_the_saved_order(tmp_path):
    @dataclasses.dataclass
    class Trainer:
        loader: sealift.ResumableLoader
        best: float

    data = torch.arange(300_000)
    first = Trainer(sealift.ResumableLoader(data, 5), 0.5)
    second = Trainer(sealift.ResumableLoader(data, 5, shuffle=False), 9.0)
    batches = iter(first.loader)
    next(batches)
    resume(tmp_path, {"trainer": first}, {"trainer": second})
    assert torch.equal(next(iter(second.loader)), next(batches))
    assert second.best == 0.5
    assert sealift.Checkpointer(tmp_path).path(1).stat().st_size < 100_000


def test_a_workers_seed_depends_on_the_epoch_and_not_on_the_passes_before():
    class Seeds:
        def __len__(self):
            return 1

        def __getitem__(self, _):
            return str(torch.utils.data.get_worker_info().seed)

    unbroken, resumed = (
        sealift.ResumableLoader(Seeds(), num_workers=1, multiprocessing_context="fork")
        for _ in range(2)
    )
    first = list(unbroken)
    resumed.load_state_dict(unbroken.state_dict())
    assert list(resumed) == list(unbroken) != first


def test_a_refused_save_leaves_the_later_steps_in_the_running(tmp_path):
    checkpoints = sealift.Checkpointer(tmp_path)
    for step in (1, 2, 3):
        checkpoints.save({}, step)
    checkpoints.restore({}, 2)
    with pytest.raises(sealift.Error, match="already has step 2"):
        checkpoints.save({}, 1)
    assert checkpoints.steps() == [1, 2, 3]


def test_a_daemon_thread_that_is_saving_lets_the_program_end(script):
    code = """
        import threading, time
        def save_for_ever():
            while True:
                sealift.save(data, PATH)
        data = bytes(1 << 20)
        sealift.save(data, PATH)
        threading.Thread(target=save_for_ever, daemon=True).start()
        time.sleep(0.05)
        print("ended")
    """
    assert [script(code) for _ in range(3)] == ["ended"] * 3
