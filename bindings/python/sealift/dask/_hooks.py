"""What depends on Dask's internals. tests/python/test_dask.py checks each assumption."""

import collections
import contextlib
import contextvars
import copy
import functools
import hashlib
import importlib.util
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

import distributed.client
from dask._expr import Expr, LLGExpr
from dask._task_spec import DataNode, GraphNode, Task, TaskRef, convert_legacy_graph
from dask.sizeof import sizeof
from dask.tokenize import normalize_token
from distributed.protocol.serialize import Serialize, Serialized

from .._errors import Error
from .._parcel import Parcel, pack
from .._writing import serialize
from ._delivery import Undeliverable, open_parcel, pickled_data, pickled_value
from ._probe import Probe, linked_parts

# The package has a function of the same name.
_protocol: Any = importlib.import_module("distributed.protocol.serialize")
_pickle: Any = importlib.import_module("distributed.protocol.pickle")
_client: Any = distributed.client
_is_sizing_as_small = contextvars.ContextVar("is_sizing_as_small", default=False)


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
    return pickled_value(_pack_or_name(value)) if Probe().finds(value) else stock(value, **options)


def _dumps_exception(stock: Any, value: Any, **options: Any) -> Any:
    is_ours = isinstance(value, BaseException) and Probe().finds((type(value), value.args))
    return pickled_value(pack(value)) if is_ours else stock(value, **options)


class _ByName:
    def __init__(self, value: Any) -> None:
        self._pickle = pickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickle,)


def _pack_or_name(value: Any) -> Parcel:
    """Pickle can name a function that cannot be carried, as one whose file holds a lock."""
    try:
        return pack(value)
    except Error:
        with contextlib.suppress(Exception):
            return pack(_ByName(value))
        raise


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
    """A task that stays closed on the scheduler."""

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
    """For one graph. What the probe finds goes in a parcel that tasks can share, unless it is
    one task's own and has no links. So a model that is mapped over inputs is packed once."""

    def __init__(self, nodes: Iterable[GraphNode]) -> None:
        self._probe, self._links = Probe(), Probe(linked_parts)
        self._parcels: dict[tuple[int, ...], Parcel] = {}
        self._uses = collections.Counter(id(one) for node in nodes for one in self._found_in(node))

    def _found_in(self, node: GraphNode) -> list[Any]:
        leaves: list[Any] = []
        _with_leaves(node, leaves.append)
        return [leaf for leaf in leaves if self._probe.finds(leaf)]

    def seal(self, key: Any, node: GraphNode) -> GraphNode:
        found = self._found_in(node)
        if not found:
            return node
        shared = {
            id(one): one for one in found if self._uses[id(one)] > 1 or self._links.finds(one)
        }
        slots = {identity: _Slot(index) for index, identity in enumerate(shared)}
        keys = list(node.dependencies)
        rest = _pack_or_name((_with_leaves(node, lambda one: slots.get(id(one), one)), keys))
        if tuple(shared) not in self._parcels:
            self._parcels[tuple(shared)] = _pack_or_name(list(shared.values()))
        name = getattr(getattr(node, "func", None), "__name__", "data")
        task = _SealedTask(self._parcels[tuple(shared)], rest, name)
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
        nodes = convert_legacy_graph(_sizing_torch_as_small(graph.__dask_graph__))
        sealer = _Sealer(nodes.values())
        sealed = {key: sealer.seal(key, node) for key, node in nodes.items()}
        annotations = graph.__dask_annotations__()
        value = Serialize(
            _SealedGraph(sealed, annotations, _determ_token=f"sealed-{graph.deterministic_token}")
        )
    return stock(value, *args, **options)


def _token(value: Any) -> str:
    """A message's last frame has the hashes of all that comes before it."""
    return hashlib.blake2b(serialize(value)[-1], digest_size=16).hexdigest()


def _tokenize(stock: Any, *args: Any, **options: Any) -> Any:
    """For submit, map and scatter: as a whole, so that links and the code of your files count."""
    with contextlib.suppress(Error):
        if Probe().finds(args):
            return _token(args)
    return stock(*args, **options)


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

    return 0 if _is_sizing_as_small.get() else size_of(value)


def _sizing_torch_as_small(function: Any, *args: Any) -> Any:
    """Client.map and joblib send each large argument alone, which would unlink an optimizer."""
    before = _is_sizing_as_small.set(True)
    try:
        return function(*args)
    finally:
        _is_sizing_as_small.reset(before)


@functools.cache
def install() -> None:
    _protocol.serialize = functools.partial(_serialize_data, _protocol.serialize)
    _client.serialize = functools.partial(_serialize_graph, _client.serialize)
    _client.dumps = functools.partial(_dumps, _client.dumps)
    _pickle.dumps = functools.partial(_dumps_exception, _pickle.dumps)
    _client.tokenize = functools.partial(_tokenize, _client.tokenize)
    if importlib.util.find_spec("joblib"):
        backend: Any = importlib.import_module("joblib._dask")
        backend.sizeof = functools.partial(_sizing_torch_as_small, sizeof)
    for package, kinds in (("torch", _torch_kinds), ("skorch", _skorch_kinds)):
        _register(normalize_token, package, kinds, _token)
        _register(sizeof, package, kinds, _size)
