"""Parsl, Ray, multiprocessing and concurrent.futures."""

import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import tempfile

import pytest
import torch

import sealift
from engines import QUIET, finish_example, start_example
from support import mlp

RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def test_a_packed_call_works_on_a_snapshot_and_opens_parcels_among_its_arguments():
    def add(model, more, *, scale):
        return model[0].bias.data.add_(more * scale)[0].item()

    model = mlp()
    model[0].bias.data.zero_()
    call = pickle.loads(pickle.dumps(sealift.partial(add, model, scale=2)))
    model[0].bias.data.fill_(9)
    assert [call(1).open(), call(sealift.pack(torch.tensor(2))).open()] == [2, 4]


def test_an_exception_of_the_users_class_comes_home():
    class Diverged(Exception):
        pass

    def fail():
        raise Diverged("at step 3")

    with (
        multiprocessing.get_context("spawn").Pool(1) as pool,
        pytest.raises(Diverged, match="step 3"),
    ):
        pool.apply(sealift.partial(fail))


@pytest.mark.parametrize("engine", ["futures", "multiprocessing"])
def test_the_pool_example(engine, tmp_path):
    accuracies, _ = finish_example(start_example("pools.py", engine, cwd=tmp_path))
    assert accuracies[0] != accuracies[1]


def test_the_pool_example_on_ray(tmp_path):
    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory() as folder:
        code = f"""
import ray, sys
ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir={folder!r},
         object_store_memory=100_000_000)
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = os.environ | QUIET | RAY
        with subprocess.Popen(
            [sys.executable, "-c", code], cwd=folder, env=env, text=True, **pipes
        ) as head:
            address = {"RAY_ADDRESS": head.stdout.readline().strip()}
            accuracies, _ = finish_example(
                start_example("pools.py", "ray", cwd=tmp_path, env=RAY | address)
            )
    assert accuracies[0] != accuracies[1]


def test_parsl_sends_current_weights_and_keeps_links_across_keywords(script):
    code = """
        import parsl, torch
        from parsl.executors import HighThroughputExecutor
        from torch import nn
        model = nn.Linear(1, 1, bias=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        @parsl.python_app
        def step(model, optimizer):
            model(torch.ones(1)).backward()
            optimizer.step()
            return model
        @parsl.python_app
        def fail():
            raise KeyError("as raised")
        @parsl.python_app
        def unreadable():
            class Broken:
                def __reduce__(self): return int, ("x",)
            return Broken()
        executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1)
        with parsl.load(parsl.Config([sealift.parsl.enable(executor)])):
            assert isinstance(unreadable().exception(), sealift.Error)
            for weight in (5, 7):
                model.weight.data.fill_(weight)
                direct = executor.submit(model, {}, torch.ones(1)).result().item()
                print(direct, step(model, optimizer=optimizer).result().weight.item())
            print(repr(fail().exception()))
    """
    assert script(code, env=QUIET).splitlines() == ["5.0 4.0", "7.0 6.0", "KeyError('as raised')"]


# Every process imports this at its start. The first worker to reach its third save is killed.
SABOTAGE = """
import os, signal, sealift
save = sealift.Checkpointer.save
def save_or_die(self, state, step):
    if step == 3 and not os.path.exists(__file__ + ".done"):
        open(__file__ + ".done", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    save(self, state, step)
sealift.Checkpointer.save = save_or_die
"""


def test_the_parsl_example_resumes_after_a_worker_is_killed(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    example = start_example("parsl_grid.py", tmp_path / "checkpoints", cwd=tmp_path, env=env)
    _, output = finish_example(example)
    assert "2" in re.findall(r"started after (\d) epochs", output)
