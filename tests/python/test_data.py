"""Values without torch."""

import argparse
import array
import collections
import datetime
import decimal
import fractions
import functools
import io
import logging
import operator
import pathlib
import pickle
import random
import re
import sys
import threading
import types
import typing
import uuid
import weakref

import cloudpickle
import numpy as np
import pytest

import sealift
from support import copied

SAFE = [
    *(None, True, 0, -1, 2**63 - 1, 2**63, -(2**63) - 1, 7**900, -(7**900), 1.5, -0.0, 1 + 2j),
    *("", "é☃\0", "\ud800", "é" * 70_000, b"", b"\xff" * 70_000, bytearray(b"ab"), bytearray()),
    *([], (), {}, set(), frozenset({1, "a"}), {(1, 2): {3}, None: [4], 1.5: ()}),
    *(range(1, 9, 2), slice(1, None), ..., int, decimal.Decimal("1.10"), fractions.Fraction(1, 3)),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
    collections.deque([1, 2], maxlen=3),
    collections.Counter("aab"),
    datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc),
    *(datetime.date(2020, 1, 2), datetime.time(3), datetime.timedelta(1), uuid.UUID(int=5)),
    *(pathlib.Path("/a/b"), pathlib.PureWindowsPath("c:/a"), re.compile("a+", re.I)),
    *(argparse.Namespace(lr=0.1), types.SimpleNamespace(a=[1])),
]
TRUSTED = [
    *(len, print, type(None), types.FunctionType, operator.add, re, logging.getLogger("a")),
    *(array.array("d", [1, 2]), types.MappingProxyType({1: 2}), {1: 2}.keys(), str.upper),
    *(typing.Literal["a"], list[int], int | None, collections.ChainMap({1: 2}), dict.fromkeys),
]


def label(value):
    return type(value).__name__


def test_plain_values_load_without_trust(trip):
    loaded = trip(SAFE)
    assert loaded == SAFE
    assert [type(one) for one in loaded] == [type(one) for one in SAFE]


@pytest.mark.parametrize("value", TRUSTED, ids=label)
def test_what_cloudpickle_sends_arrives_as_it_would(value, worker):
    expected = pickle.loads(cloudpickle.dumps(value))
    assert worker(lambda same: same, value) == expected


def test_objects_follow_pickles_protocol(worker):
    class Slots:
        __slots__ = ("__hidden", "unset", "x")

        def __init__(self):
            self.x, self.__hidden = 1, 2

        def total(self):
            return self.x + self.__hidden + hasattr(self, "unset")

    class Keywords:
        def __new__(cls, *, size):
            made = super().__new__(cls)
            made.double = 2 * size
            return made

        def __getnewargs_ex__(self):
            return (), {"size": 4}

        def __getstate__(self):
            return None

    class Items(list):
        pass

    class Falsy:
        def __getstate__(self):
            return 0

        def __setstate__(self, state):
            self.state = state

    items = Items([1, 2])
    items.tag = "t"
    sent = (Slots(), Keywords(size=1), items, Falsy(), KeyError("k"), io.BytesIO(b"b"))
    facts = worker(
        lambda s, k, i, f, e, b: (s.total(), k.double, [*i, i.tag], f.state, e.args, b.read()),
        *sent,
    )
    assert facts == (3, 8, [1, 2, "t"], 0, ("k",), b"b")


def test_odd_callables_and_containers_work_on_arrival(worker):
    @functools.lru_cache(maxsize=7)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def use(cached, partial, getter, members, view, stream, generator):
        used = (cached(30), cached.cache_info().maxsize, partial(2), getter([5, 6]))
        return *used, len(members), view, stream is sys.stderr, generator.random()

    sent = (fibonacci, functools.partial(pow, 3), operator.itemgetter(1), weakref.WeakSet([int]))
    expected = (832040, 7, 9, 6, 1, b"ac", True, random.Random(3).random())
    assert worker(use, *sent, memoryview(b"abc")[::2], sys.__stderr__, random.Random(3)) == expected


def test_identity_and_cycles_are_kept(trip):
    shared, ring, holder = [1], ([],), argparse.Namespace()
    ring[0].append(ring)
    holder.me = holder
    one, two, ring, holder = trip((shared, {"a": shared}, ring, holder))
    assert one is two["a"]
    assert ring[0][0] is ring
    assert holder.me is holder


def test_what_only_its_container_holds_stays_shared_with_a_later_reduction(trip):
    rows = [{"tags": [number]} for number in range(3)]

    class Tags:
        def __reduce__(self):
            return slice, (rows[1]["tags"],)

    loaded, tags = trip((rows, Tags()))
    assert tags.stop is loaded[1]["tags"]


def random_value(rng, pool, depth):
    choice = rng.randrange(9 if depth else 4)
    if choice < 4:
        scalars = (rng.getrandbits(rng.randrange(1, 130)) - 5, rng.random(), rng.randbytes(3))
        return rng.choice([*scalars, chr(rng.randrange(0x11000)), None, *pool[-3:]])
    items = [random_value(rng, pool, depth - 1) for _ in range(rng.randrange(5))]
    made = (list, tuple, lambda x: dict(enumerate(x)), collections.deque, list)[choice - 4](items)
    pool.append(made)
    return made


@pytest.mark.parametrize("seed", range(20))
def test_random_values_keep_their_shape_and_sharing(seed):
    def shape(value, seen):
        if not isinstance(value, list | tuple | dict | collections.deque):
            return value
        if id(value) in seen:
            return "again", seen[id(value)]
        seen[id(value)] = len(seen)
        items = value.values() if isinstance(value, dict) else value
        return type(value), [shape(item, seen) for item in items]

    rng, pool = random.Random(seed), []
    value = [random_value(rng, pool, 5) for _ in range(5)]
    assert shape(copied(value), {}) == shape(value, {})


def nest(depth, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), None)


@pytest.mark.parametrize(
    ("wrap", "unwrap", "depth"),
    [
        (lambda x: [x], lambda x: x[0], 3000),
        (lambda x: argparse.Namespace(x=x), lambda x: x.x, 1499),
    ],
)
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(wrap, unwrap, depth):
    loaded = copied(nest(depth, wrap))
    assert functools.reduce(lambda outer, _: unwrap(outer), range(depth), loaded) is None
    with pytest.raises(sealift.LimitError, match="nest more than 3000 deep"):
        sealift.dumps(nest(depth + 2, wrap))


def test_a_thread_with_a_small_stack_gets_an_error_for_deep_nesting(script):
    code = """
        import functools, threading, types
        deep = functools.reduce(lambda x, _: types.SimpleNamespace(x=x), range(1400), None)
        data = sealift.dumps(deep)
        def attempt():
            for call in (lambda: sealift.dumps(deep), lambda: sealift.loads(data)):
                try:
                    call()
                except sealift.LimitError as error:
                    print(str(error).endswith("this thread's stack"))
        threading.stack_size(256 << 10)
        threading.Thread(target=attempt).start()
    """
    assert script(code).split() == ["True", "True"]


def test_the_same_value_gives_the_same_bytes_in_every_process(script):
    code = "print(sealift.dumps({'a': {'x', 'y', 'z', 'w'}, 'b': [1.5, range(3)]}).hex())"
    assert script(code, env={"PYTHONHASHSEED": "1"}) == script(code, env={"PYTHONHASHSEED": "2"})


ARRAYS = [
    np.arange(12.0).reshape(3, 4),
    np.asfortranarray(np.arange(12).reshape(3, 4)),
    np.arange(100_000)[::-3],
    np.array(5, ">i2"),
    np.empty((0, 3)),
    np.array(["a", "bc"]),
    np.array(["2020-01-02"], "datetime64[D]"),
    np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]),
    np.array([[1, "a"], [None, 2.5]], object),
]


def test_numpy_data_loads_without_trust(trip):
    scalars = [
        np.float32(1.5),
        np.int64(3),
        np.bool_(True),
        np.str_("ab"),
        np.str_(""),
        np.dtype("f2"),
    ]
    arrays, numbers = trip((ARRAYS, scalars))
    assert (numbers, [*map(type, numbers)]) == (scalars, [*map(type, scalars)])
    for loaded, sent in zip(arrays, ARRAYS, strict=True):
        assert (loaded.dtype, loaded.flags.fnc) == (sent.dtype, sent.flags.fnc)
        assert loaded.flags.writeable
        assert np.array_equal(loaded, sent)


def test_unusual_numpy_objects_arrive_with_trust():
    masked, generator = np.ma.array([1, 2], mask=[0, 1]), np.random.default_rng(1)
    loaded = copied((masked, generator, np.dtype("i1, f8", align=True)), trusted=True)
    assert loaded[0].tolist() == [1, None]
    assert loaded[1].random() == generator.random()
    assert loaded[2].itemsize == 16
    assert copied(np.rec.array([(1, 2.5)], names="a,b"), trusted=True)[0].b == 2.5


def test_large_arrays_and_bytes_go_out_of_band():
    sent = [np.ones(1 << 17), bytes(1 << 20), bytearray(1 << 20)]
    frames = [np.frombuffer(frame, "u1") for frame in sealift.serialize(sent)]
    for one in sent:
        assert any(np.shares_memory(frame, np.frombuffer(one, "u1")) for frame in frames)


@pytest.mark.parametrize(
    "culprit", [threading.Lock, functools.partial(open, __file__), lambda: (x for x in ())]
)
def test_an_error_gives_the_path_to_what_cannot_be_saved(culprit):
    value = {"run": argparse.Namespace(items=[0, {"a b": culprit()}])}
    with pytest.raises(sealift.Error, match=re.escape("at run.items[1]['a b']: ")):
        sealift.dumps(value)


def test_an_object_that_needs_itself_to_be_built_is_refused():
    class Circular:
        def __reduce__(self):
            return Circular, (self,)

    with pytest.raises(sealift.Error, match="among the arguments"):
        sealift.dumps(Circular())
