"""What depends on Dask's internals. tests/python/test_dask.py checks each assumption."""

import copy
import functools
import hashlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

import distributed.client
from dask._expr import Expr, LLGExpr
from dask._task_spec import DataNode, GraphNode, Task, TaskRef, convert_legacy_graph
from dask.sizeof import sizeof
from dask.tokenize import normalize_token
from distributed.protocol.serialize import Serialize, Serialized

from .._parcel import Parcel, pack
from .._writing import serialize
from ._delivery import Undeliverable, open_parcel, pickled_data, pickled_value
from ._probe import Probe

# The package has a function of the same name.
_protocol: Any = importlib.import_module("distributed.protocol.serialize")
_client: Any = distributed.client


def _serialize_data(stock: Any, value: Any, *args: Any, **options: Any) -> Any:
    """Comes before Dask splits a tuple, list or dict, which would unlink an optimizer."""
    if isinstance(value, Serialize | Serialized) or not Probe().finds(value):
        return stock(value, *args, **options)
    try:
        frames = pickled_data(pack(value, copy=False))
    except Exception as error:
        if options.get("on_error", args[1] if len(args) > 1 else "message") == "raise":
            raise
        return {"serializer": "error"}, [str(error).encode()]
    return {"serializer": "pickle", "writeable": (True,) * (len(frames) - 1)}, frames


def _dumps(stock: Any, value: Any, **options: Any) -> Any:
    """For Client.run, and plugins."""
    return pickled_value(pack(value)) if Probe().finds(value) else stock(value, **options)


class _Slot:
    def __init__(self, index: int) -> None:
        self.index = index


def _with_leaves(node: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a task, with `change` applied to each function and literal in it."""
    if isinstance(node, DataNode):
        return DataNode(node.key, change(node.value))
    if not isinstance(node, Task):
        return node if isinstance(node, GraphNode | TaskRef) else change(node)
    node = copy.copy(node)
    node.func = change(node.func)
    node.args = tuple(_with_leaves(one, change) for one in node.args)
    node.kwargs = {name: _with_leaves(one, change) for name, one in node.kwargs.items()}
    return node


class _SealedTask:
    """A task that stays closed on the scheduler. What the probe found in it is in one parcel, which
    keeps it linked and can be shared by the tasks of a graph; the rest is in another."""

    def __init__(self, found: Parcel, rest: Parcel, name: str) -> None:
        self._found, self._rest, self.__name__ = found, rest, name

    def __call__(self, *inputs: Any) -> Any:
        for value in inputs:
            if isinstance(value, Undeliverable):
                value.fail()
        (node, keys), found = open_parcel(self._rest), open_parcel(self._found)
        node = _with_leaves(node, lambda one: found[one.index] if type(one) is _Slot else one)
        return node(dict(zip(keys, inputs, strict=True)))


async def _await(task: _SealedTask, *inputs: Any) -> Any:
    return await task(*inputs)


class _Sealer:
    """For one graph."""

    def __init__(self) -> None:
        self._probe = Probe()
        self._parcels: dict[tuple[int, ...], Parcel] = {}

    def seal(self, key: Any, node: GraphNode) -> GraphNode:
        found: list[Any] = []

        def take(value: Any) -> Any:
            if not self._probe.finds(value):
                return value
            found.append(value)
            return _Slot(len(found) - 1)

        rest = _with_leaves(node, take)
        if not found:
            return node
        identity = tuple(map(id, found))
        if identity not in self._parcels:
            self._parcels[identity] = pack(found)
        keys = list(node.dependencies)
        name = getattr(getattr(node, "func", None), "__name__", "data")
        task = _SealedTask(self._parcels[identity], pack((rest, keys)), name)
        call = (_await, task) if node.is_coro else (task,)
        return Task(key, *call, *map(TaskRef, keys), _data_producer=node.data_producer)


class _SealedGraph(LLGExpr):
    _parameters = ["dsk", "annotations"]  # noqa: RUF012

    def __dask_annotations__(self) -> Any:
        return self.operand("annotations")


def _serialize_graph(stock: Any, value: Any, *args: Any, **options: Any) -> Any:
    """A graph that needs sealing is expanded here, where its classes are, not on the scheduler."""
    graph = getattr(value, "data", None)
    if isinstance(graph, Expr) and Probe().finds(graph.operands):
        sealer = _Sealer()
        nodes = convert_legacy_graph(graph.__dask_graph__())
        sealed = {key: sealer.seal(key, node) for key, node in nodes.items()}
        annotations = graph.__dask_annotations__()
        value = Serialize(
            _SealedGraph(sealed, annotations, _determ_token=f"sealed-{graph.deterministic_token}")
        )
    return stock(value, *args, **options)


def _token(value: Any) -> str:
    """A message's last frame has the hashes of all that comes before it."""
    return hashlib.blake2b(serialize(value)[-1], digest_size=16).hexdigest()


def _register(
    dispatch: Any, package: str, kinds: Callable[[], tuple[type, ...]], method: Any
) -> None:
    def register() -> None:
        # Dask has cached the general method for each subclass that it has met.
        for cached in [cls for cls in dispatch._lookup if issubclass(cls, kinds())]:
            del dispatch._lookup[cached]
        dispatch.register(kinds(), method)

    register() if package in sys.modules else dispatch.register_lazy(package, register)


def _torch_kinds() -> tuple[type, ...]:
    import torch

    return torch.Tensor, torch.nn.Module, torch.optim.Optimizer


def _skorch_kinds() -> tuple[type, ...]:
    return (sys.modules["skorch"].NeuralNet,)


def _size(value: Any) -> int:
    from .._torch.sizes import size_of

    return size_of(value)


@functools.cache
def install() -> None:
    _protocol.serialize = functools.partial(_serialize_data, _protocol.serialize)
    _client.serialize = functools.partial(_serialize_graph, _client.serialize)
    _client.dumps = functools.partial(_dumps, _client.dumps)
    for package, kinds in (("torch", _torch_kinds), ("skorch", _skorch_kinds)):
        _register(normalize_token, package, kinds, _token)
        _register(sizeof, package, kinds, _size)
