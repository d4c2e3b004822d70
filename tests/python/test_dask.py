import asyncio
import importlib
import inspect
import operator
import sys

import dask
import dask.array
import distributed
import numpy as np
import pytest
import torch
from dask._task_spec import Task
from dask.sizeof import sizeof
from dask.tokenize import tokenize
from torch import nn

import sealift
from engines import Cluster, finish_example, start_example
from sealift.dask._probe import Probe
from support import assert_same_state, mlp, train

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_worker("early")
        yield started


@pytest.fixture(scope="module")
def client(cluster):
    with distributed.Client(cluster.address) as connected:
        connected.wait_for_workers(1)
        sealift.dask.enable(connected)
        cluster.add_worker("late")
        connected.wait_for_workers(2)
        yield connected


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x))


def start():
    torch.manual_seed(0)
    model = Tied().bfloat16()
    return model, torch.optim.Adam(model.parameters(), lr=0.1)


def trained(model, optimizer):
    train(model, optimizer)
    return model, optimizer


def assert_trained(run, times=1):
    """Also that the optimizer still moves the model."""
    expected = start()
    train(*expected, steps=2 * times + 1)
    train(*run, steps=1)
    assert type(run[0]) is Tied
    assert run[0].second.weight is run[0].first.weight
    assert_same_state(run[0], expected[0])


@pytest.mark.parametrize("worker", ["early", "late"])
def test_submit_keeps_arguments_and_results_linked(client, worker):
    model, optimizer = start()
    assert_trained(
        client.submit(trained, model, optimizer=optimizer, workers=worker, pure=False).result()
    )


def test_submit_takes_the_weights_at_the_call(client):
    weights = torch.zeros(1 << 20)
    futures = [client.submit(torch.sum, weights.add_(1)) for _ in range(3)]
    assert client.gather(futures) == [1 << 20, 2 << 20, 3 << 20]


def test_map_and_futures_among_the_arguments(client):
    runs = client.map(lambda run: trained(*run), [start(), start()], pure=False)
    model, optimizer = start()
    mixed = client.submit(lambda held, o: trained(held[0], o), [model, runs[0]], optimizer)
    for run in client.gather([*runs, mixed]):
        assert_trained(run)


def test_scatter_transfer_and_gather(client):
    (sent,) = client.scatter([start()], workers="early", hash=False)
    moved = client.submit(lambda run: dict(enumerate(trained(*run))), sent, workers="late")
    assert_trained(list(moved.result().values()))


def test_a_large_result_is_writable_and_independent_of_the_workers(client):
    future = client.submit(torch.ones, 1 << 25)
    assert future.result().add_(1)[-1] == 2
    assert future.result()[-1] == 1


def test_run(client):
    for run in client.run(trained, *start()).values():
        assert_trained(run)


def test_delayed_graphs_with_annotations(client):
    with dask.annotate(workers="late"):
        where = dask.delayed(lambda model: distributed.get_worker().name)(Tied())
    first = dask.delayed(trained, nout=2)(*start())
    second = dask.delayed(trained)(first[0], first[1])
    total = dask.array.ones(6, chunks=2).map_blocks(
        lambda x: torch.tensor(x).mul(2).numpy(), dtype=float
    )
    name, run, total = dask.compute(where, second, total.sum(), optimize_graph=False)
    assert (name, total) == ("late", 12)
    assert run[0].second.weight is run[0].first.weight


def test_coroutines_and_actors(client):
    async def later(tensor):
        await asyncio.sleep(0)
        return tensor + 1

    class Holder:
        def __init__(self, model):
            self.model = model

        def swap(self, model):
            self.model, old = model, self.model
            return old

    assert client.submit(later, torch.ones(1)).result() == 2
    actor = client.submit(Holder, mlp(0), actor=True).result()
    assert_same_state(actor.swap(mlp(1)).result(), mlp(0))


def test_spilling(client):
    future = client.submit(trained, *start(), workers="early", pure=False)
    distributed.wait(future)

    def spill(dask_worker, key):
        while key in dask_worker.data.fast:
            dask_worker.data.evict()
        return key in dask_worker.data.slow

    address = client.who_has([future])[future.key][0]
    assert client.run(spill, key=future.key, workers=[address]) == {address: True}
    assert_trained(future.result())


def test_a_function_that_uses_torchvision_passes_a_scheduler_without_it(client):
    import torchvision

    assert client.submit(torchvision.ops.box_area, torch.tensor([[0, 0, 2, 3]])).result() == 6
    blocked = "__import__('importlib').import_module('torch')"
    with pytest.raises(ModuleNotFoundError):
        client.run_on_scheduler(eval, blocked)


def test_a_missing_package_is_named_with_the_worker(client, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/vendored.py").write_text("__version__ = '3.1'\nclass Thing: pass")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    import vendored

    value = (torch.ones(1), vendored.Thing())
    (scattered,) = client.scatter([value], workers="late", hash=False)
    for argument, function in (
        (value, len),
        (scattered, operator.itemgetter(0)),
        (scattered, lambda x: 1),
    ):
        with pytest.raises(
            sealift.MissingPackageError, match=r"(?s)worker late at .*vendored 3\.1"
        ):
            client.submit(function, argument, workers="late").result()


def test_a_result_that_cannot_be_sent_is_an_error(client):
    import threading

    with pytest.raises(Exception, match=r"at \[1\]: .*lock"):
        client.submit(lambda: (torch.ones(1), threading.Lock())).result()


def is_linked(number, model, optimizer):
    return optimizer.param_groups[0]["params"][0] is model[0].weight


def test_large_arguments_stay_linked_in_map_and_joblib(client):
    import joblib

    model = mlp(width=20_000)
    run = {"model": model, "optimizer": torch.optim.SGD(model.parameters())}
    assert client.gather(client.map(is_linked, range(2), **run)) == [True, True]
    with joblib.parallel_backend("dask", client=client):
        assert joblib.Parallel()(joblib.delayed(is_linked)(i, **run) for i in range(2)) == [
            True,
            True,
        ]


def test_a_tasks_key_depends_on_the_links_between_its_arguments(client):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    futures = [client.submit(is_linked, 0, one, optimizer) for one in (mlp(), model, model)]
    assert client.gather(futures) == [False, True, True]
    assert futures[1].key == futures[2].key


def test_a_model_that_is_mapped_over_tensors_is_packed_once():
    from sealift.dask._hooks import _Sealer

    model = mlp()
    nodes = [Task(i, model, torch.full((2, 4), i)) for i in range(3)]
    sealer = _Sealer(nodes)
    assert len({id(sealer.seal(node.key, node).func._found) for node in nodes}) == 1


MAIN_CLASSES = """
    import dataclasses, enum, distributed, torch
    class Mode(enum.Enum):
        A = 1
    @dataclasses.dataclass
    class Config:
        rate: float = 1
    class Diverged(Exception):
        pass
    def fail():
        raise Diverged(torch.ones(1))
    with distributed.Client(ADDRESS) as client:
        sealift.dask.enable(client)
        mode = client.submit(lambda: Mode.A)
        print(client.submit(lambda mode, _: mode is Mode.A, mode, torch.ones(1)).result())
        __import__("dask").base.tokenize(Config())
        print(client.submit(lambda config, _: config.rate, Config(2), torch.ones(1)).result())
        print(type(client.submit(fail).exception()) is Diverged)
"""


def test_a_scripts_classes_and_exceptions_stay_themselves(cluster, client, script):
    assert script(MAIN_CLASSES.replace("ADDRESS", repr(cluster.address))).split() == [
        "True",
        "2",
        "True",
    ]


def test_a_file_that_workers_can_import_keeps_its_state_until_it_is_edited(
    client, tmp_path, monkeypatch
):
    code = "import threading\nLOCK, HELD = threading.Lock(), []\ndef add(x): HELD.append(x)\n"
    code += "def locked():\n with LOCK: return len(HELD)\ndef count(): return len(HELD)\n"
    (tmp_path / "stateful.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    client.run(lambda: sys.path.append(str(tmp_path)))
    import stateful

    client.run(stateful.add, 1)
    futures = [client.submit(stateful.count), client.submit(stateful.locked)]
    assert client.gather(futures) == [1, 1]
    (tmp_path / "stateful.py").write_text(code + "def count(): return 'edited'\n")
    assert client.submit(importlib.reload(stateful).count).result() == "edited"


def test_sizes_and_tokens(client):
    model = mlp(width=10_000)
    weights = sum(one.nbytes for one in model.state_dict().values())
    assert weights <= sizeof(model) < weights + 1000
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer)
    assert sizeof(optimizer) > 2 * sum(one.nbytes for one in model.parameters())
    before = tokenize(model)
    assert tokenize(model) == before
    model[3].weight.data[0, 5] += 1
    assert tokenize(model) != before


def test_values_without_torch_are_left_to_dask():
    plain = [1, {"a": np.ones(3)}, (operator.add, dask.array.ones(2)), np.sum, ValueError("x")]
    assert not Probe().finds(plain)
    assert Probe().finds([*plain, {"deep": ValueError(torch.ones(1))}])


def test_the_internals_that_the_hooks_rely_on(client):
    protocol = sys.modules["distributed.protocol.serialize"]
    for function, call in [
        (protocol.serialize_and_split, "= serialize(x, serializers, on_error, context)"),
        (distributed.Client._graph_to_futures, "serialize(to_serialize(expr)"),
        (distributed.Client.submit, "tokenize(func, kwargs, *args)"),
        (distributed.core.error_message, "protocol.pickle.dumps(e)"),
        (distributed.Client._run, "args=dumps(args)"),
        (protocol.pickle_loads, 'header["writeable"]'),
        (distributed.scheduler._materialize_graph, "convert_legacy_graph(dsk)"),
        (distributed.scheduler._materialize_graph, "__dask_annotations__()"),
    ]:
        assert call in inspect.getsource(function)
    assert {"func", "args", "kwargs"} <= set(Task.get_all_slots())
    assert isinstance(sizeof._lookup, dict)


def test_the_training_example(cluster, client, tmp_path):
    accuracies, _ = finish_example(start_example("dask_train.py", cluster.address, cwd=tmp_path))
    assert accuracies[0] != accuracies[1]


def test_the_skorch_example(cluster, client, tmp_path):
    accuracies, _ = finish_example(start_example("dask_skorch.py", cluster.address, cwd=tmp_path))
    assert accuracies[0] != accuracies[1]
    assert accuracies[2] != accuracies[3]


def test_the_optuna_example(cluster, client, tmp_path):
    accuracies, _ = finish_example(start_example("dask_optuna.py", cluster.address, cwd=tmp_path))
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.002)
