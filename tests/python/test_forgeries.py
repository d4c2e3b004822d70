"""A default load of a well-formed but hostile message gives sound values or an error."""

import argparse
import collections
import contextlib
import copyreg
import datetime
import decimal
import fractions
import functools
import os
import pathlib
import random
import re
import struct
import sys
import uuid
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao.nn import quantized

import sealift
from forging import Call, Forgery, in_child
from sealift import _builders, _reviewed
from sealift._torch import reviewed, tensors
from support import copied, mlp, train

pytestmark = pytest.mark.filterwarnings("ignore")
TRIALS = int(os.environ.get("SEALIFT_FORGERIES", 1000))
ROW_SIZES = dict(zip(Forgery.TABLES, (1, 8, 16, 16, 4, 32, 8, 16), strict=True))
NUMBERS = (0, 1, 2, 3, 4, 8, 32, 1000, (1 << 31) - 1, (1 << 32) - 1)


def odd_tensors():
    dense = torch.arange(12.0).view(3, 4)
    scales, zeros = torch.ones(3), torch.zeros(3)
    graded = nn.Parameter(dense.clone())
    graded.grad = dense.clone()
    return [
        *(dense, dense.t()[1:], dense.view(torch.int16)[:, 1::2], graded, dense[:0]),
        *(dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsc((1, 2))),
        torch.quantize_per_tensor(dense, 0.5, 1, torch.qint8),
        torch.quantize_per_channel(dense, scales, zeros, 0, torch.quint4x2),
        torch.nested.nested_tensor([dense[0], dense[1, :2]]),
        torch.nested.nested_tensor([dense[:1], dense[1:]], layout=torch.jagged),
        torch.ones(2, device="meta"),
    ]


def training():
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer)
    return [model, optimizer, nn.GRU(1, 1), nn.utils.parametrizations.weight_norm(nn.Linear(1, 1))]


def values():
    return [
        *(np.arange(6).reshape(2, 3), np.array([1, "a"], object), np.float32(1), np.dtype("i2,f4")),
        *(np.random.default_rng(1), datetime.datetime(2020, 1, 2), decimal.Decimal(3), range(3)),
        *(fractions.Fraction(1, 3), re.compile("a+"), uuid.UUID(int=5), pathlib.Path("a")),
        *(collections.Counter("ab"), collections.deque([1]), argparse.Namespace(a={(1, 2): {3}})),
        *(functools.partial(torch.relu), torch.Size([2]), torch.ones(2).untyped_storage()),
    ]


SAMPLES = {
    "tensors": odd_tensors,
    "training": training,
    "values": values,
}


def use(tensor):
    """Reads every element, having checked that those of a strided tensor are in its storage."""
    if tensor.is_nested:
        with contextlib.suppress(RuntimeError):
            return [use(part) for part in tensor.unbind()]
    elif tensor.layout == torch.strided and tensor.numel() and not tensor.is_meta:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        end = (tensor.storage_offset() + last + 1) * tensor.itemsize
        assert end <= tensor.untyped_storage().nbytes() * (
            2 if tensor.dtype == torch.quint4x2 else 1
        )
    if not tensor.is_nested and not tensor.is_meta and tensor.numel() < 1 << 20:
        with contextlib.suppress(RuntimeError):
            (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).clone()


def watch():
    """Returns a list that gains whatever the process opens or starts, modules apart."""
    seen = []

    def note(event, details):
        is_import = event == "open" and str(details[0]).endswith((".py", ".pyc"))
        if re.match(r"open|os\.(?!listdir)|subprocess|socket|shutil", event) and not is_import:
            seen.append((event, details))

    sys.addaudithook(note)
    return seen


def attempt(data):
    try:
        loaded = sealift.loads(data, max_bytes=10**7)
    except sealift.Error:
        return False
    for one in loaded if type(loaded) is list else [loaded]:
        if isinstance(one, torch.Tensor) and not nn.parameter.is_lazy(one):
            use(one)
    return True


def edited(value, dice):
    forgery = Forgery(value)
    original = bytes(forgery.data)
    while True:
        forgery.data[:] = original
        for _ in range(dice.randint(1, 3)):
            name = dice.choice([*ROW_SIZES, "words", "dims", "tensors", None])
            start, size = 80 + forgery.size, forgery.index - 84 - forgery.size
            if name:
                start, count = forgery.table(name)
                size = count * ROW_SIZES[name]
            if name == "tags":
                forgery.data[start + dice.randrange(size)] = dice.randrange(11)
            elif size >= 4:
                place = start + 4 * dice.randrange(size // 4)
                near = struct.unpack_from("<I", forgery.data, place)[0] + dice.randint(-3, 3)
                number = dice.choice([dice.choice(NUMBERS), near % (1 << 32), dice.randrange(64)])
                struct.pack_into("<I", forgery.data, place, number)
        yield forgery.sealed()


def run_watched(messages, first):
    """In a child, since an audit hook cannot be removed."""

    def work():
        torch.set_num_threads(1)
        warnings.simplefilter("ignore")
        assert attempt(first)
        seen = watch()
        outcomes = collections.Counter(attempt(next(messages)) for _ in range(TRIALS))
        assert not seen
        assert min(outcomes[True], outcomes[False]) > TRIALS // 100, outcomes

    assert in_child(work) == 0


@pytest.mark.parametrize("sample", SAMPLES)
def test_edits_to_a_message_never_crash_touch_a_file_or_leave_a_storage(sample):
    value = SAMPLES[sample]()
    run_watched(edited(value, random.Random(1)), sealift.dumps(value))


def callables():
    """All that the lists let a message call."""
    named = _reviewed._NAMED | reviewed._NAMED
    found = [
        getattr(__import__(module, fromlist=[""]), name)
        for (module, name), uses in named.items()
        if uses & sealift._forms.Use.CALLED
    ]
    return found + [
        _builders.find(name) for name, one in _builders.BUILDERS.items() if one.safe_uses
    ]


def test_whatever_may_be_called_is_harmless_with_any_arguments(tmp_path):
    path = str(tmp_path / "file")
    pool = [
        *(None, True, 0, -1, 3, 1 << 40, 1 << 70, float("nan"), path, "w", "O", "cpu", b"\1" * 8),
        *((), (1,), (1 << 40,), ("a", 1 << 40), [path], {"a": 1}, pathlib.Path(path), list),
        *(np.dtype("O"), np.dtype("u1"), np.ones(2), np.empty((1 << 40, 0)), nn.Module()),
        *(torch.ones(2), torch.tensor([0, 9]), torch.ones(1).expand(1 << 40), torch.float32),
    ]
    dice, functions = random.Random(1), callables()

    def calls():
        while True:
            for function in functions:
                yield sealift.dumps(Call(function, tuple(dice.choices(pool, k=dice.randrange(6)))))

    run_watched(calls(), sealift.dumps(values()))


Key = collections.namedtuple("Key", "part")


def chain(link, length, first=()):
    """Each link refers to the one before, so the list is flat and its last entry is deep."""
    links = [first]
    for _ in range(length):
        links.append(link(links[-1]))
    return links


def test_shared_parts_cannot_make_a_value_too_deep_to_free_or_a_key_too_large_to_hash():
    for link in (lambda last: (last,), lambda last: Call(slice, (last,))):
        with pytest.raises(sealift.LimitError, match="nest too deeply"):
            copied(chain(link, 7000))
    doubled = chain(lambda last: (last, last), 60)
    with pytest.raises(sealift.UntrustedError, match="modest size"):
        copied(Call(collections.Counter, (doubled,)))
    key = Call(copyreg.__newobj__, (Key, doubled[-1]))
    with pytest.raises(sealift.LimitError, match="keys that are too large"):
        copied([doubled, {key: 1}])
    parents = copied(chain(lambda last: argparse.Namespace(parent=last), 7000))
    assert parents[-1].parent is parents[-2]


HUGE = torch.zeros(1, dtype=torch.int64).expand(1, 1 << 40)


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (lambda: torch.eye(2).to_sparse(), {"indices": HUGE}),
        (lambda: torch.eye(2).to_sparse_csr(), {"plain_indices": HUGE}),
        (lambda: torch.nested.nested_tensor([torch.ones(1)]), {"components": [HUGE]}),
        (lambda: torch.ones(1).to_mkldnn(), {"values": HUGE}),
    ],
)
def test_an_expanded_part_counts_at_its_full_size(monkeypatch, make, parts):
    honest = tensors._parts
    monkeypatch.setattr(tensors, "_parts", lambda tensor: honest(tensor) | parts)
    with pytest.raises(sealift.LimitError, match="max_bytes"):
        copied(make())


def test_packed_weights_need_trust_since_torch_does_not_check_them():
    layer, target = quantized.Conv2d(2, 2, 1), quantized.Conv2d(2, 2, 1)
    layer.set_weight_bias(layer.weight(), torch.ones(2))
    with pytest.raises(sealift.UntrustedError, match="packed weights"):
        copied(layer)
    sealift.restore(target, sealift.dumps(layer))
    assert target.bias().tolist() == [1, 1]


def test_a_write_to_another_tensor_cannot_move_sparse_indices_outside():
    indices = torch.tensor([[1]])
    indices, sparse = copied((indices, torch.sparse_coo_tensor(indices, [5.0], (2,))))
    indices += 1000
    assert sparse._indices().item() == 1
