import gc
import warnings
import weakref

import pytest
import torch
from torch import nn

import sealift
from support import assert_same_tensor, copied

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
DTYPES = {one for one in vars(torch).values() if isinstance(one, torch.dtype)} - set(QUANTIZED)


def test_every_dtype_is_bit_exact(trip):
    noise = torch.randint(256, (1 << 17,), dtype=torch.uint8, generator=torch.manual_seed(0))
    noise[:8] = 255  # A NaN with a payload.
    sent = [noise[:size].clone().view(dtype) for dtype in DTYPES for size in (32, 1 << 17)]
    for loaded, one in zip(trip(sent), sent, strict=True):
        assert (loaded.dtype, loaded.shape) == (one.dtype, one.shape)
        assert torch.equal(loaded.view(torch.uint8), one.view(torch.uint8))


def test_shapes_and_memory_formats_are_kept(trip):
    sent = [
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(200, 300).t(),
        torch.tensor(3.0),
        torch.empty(0, 3),
        torch.randn(1, 5).expand(1000, 5),
    ]
    for loaded, one in zip(trip(sent), sent, strict=True):
        assert loaded.stride() == one.stride()
        assert_same_tensor(loaded, one)
    meta = trip(torch.empty(1 << 20, 1 << 20, device="meta", dtype=torch.half))
    assert (meta.is_meta, meta.shape, meta.dtype) == (True, (1 << 20, 1 << 20), torch.half)


def test_lazy_views_keep_their_logical_values(trip):
    base = torch.randn(3, dtype=torch.cfloat)
    sent = [base.conj(), base.conj().imag, base, torch._efficientzerotensor(3)]
    for loaded, one in zip(trip(sent), sent, strict=True):
        assert torch.equal(loaded.clone(), one.clone())


@pytest.mark.parametrize("size", [16, 1 << 16])
def test_writes_show_through_overlapping_views(trip, size):
    base = torch.zeros(size)
    same, again, tail, as_integers = trip([base, base, base[4::2], base.view(torch.int32)])
    assert same is again
    same[4] = 1.0
    assert (tail[0].item(), tail.stride(), as_integers[4].item()) == (1.0, (2,), 0x3F800000)


def test_a_slice_brings_no_bytes_from_outside():
    matrix = torch.full((1000, 1000), 0x5A, dtype=torch.uint8)
    matrix[:, 3] = 1
    data = sealift.dumps(matrix[:, 3])
    assert len(data) < 2000
    assert b"\x5a" * 4 not in data
    assert sealift.loads(data).tolist() == [1] * 1000


def test_sparse_layouts_are_kept(trip):
    dense = torch.eye(4) * 3
    repeated = torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,), requires_grad=True)
    sent = [dense.to_sparse(), repeated, dense.to_sparse_csr(), dense.to_sparse_csc()]
    sent += [dense.to_sparse_bsr((2, 2)), dense.to_sparse_bsc((2, 2)), dense.to_mkldnn()]
    loaded = trip(sent)
    for one, expected in zip(loaded, sent, strict=True):
        assert (one.layout, one.requires_grad) == (expected.layout, expected.requires_grad)
        assert torch.equal(one.to_dense(), expected.to_dense())
    assert [one.is_coalesced() for one in loaded[:2]] == [True, False]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_are_kept(trip, layout):
    parts = [torch.randn(2, 3), torch.randn(4, 3)]
    loaded = trip(torch.nested.nested_tensor(parts, layout=layout))
    assert (loaded.is_nested, loaded.layout) == (True, layout)
    assert all(map(torch.equal, loaded.unbind(), parts))


def test_quantized_tensors_are_kept(trip):
    values = torch.rand(3, 5)
    sent = [torch.quantize_per_tensor(values, 0.1, 1, dtype) for dtype in QUANTIZED]
    for zero_points in (torch.tensor([0, 1, 2]), torch.tensor([0.0, 0.5, 1.0])):
        scales = torch.tensor([0.1, 0.2, 0.3])
        sent.append(torch.quantize_per_channel(values, scales, zero_points, 0, torch.quint8))
    for loaded, one in zip(trip(sent), sent, strict=True):
        assert (loaded.dtype, loaded.qscheme()) == (one.dtype, one.qscheme())
        assert torch.equal(loaded.int_repr(), one.int_repr())
        assert torch.equal(loaded.dequantize(), one.dequantize())


def test_gradients_attributes_and_requires_grad_are_kept(trip):
    weight, frozen = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2), requires_grad=False)
    weight.grad, weight.tag = torch.full((2,), 3.0), "decay"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        weight, frozen, computed = trip([weight, frozen, weight * 2])
    assert (type(weight), weight.grad.tolist(), weight.tag) == (nn.Parameter, [3, 3], "decay")
    assert (type(frozen), frozen.requires_grad) == (nn.Parameter, False)
    assert (computed.tolist(), computed.requires_grad) == ([2, 2], True)


class Tagged(nn.Parameter):
    def describe(self):
        return f"{self.tag} {self.sum().item()}"


class Counting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return "counted" if function is torch.Tensor.sum else result


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return function(*(getattr(one, "inner", one) for one in args), **(kwargs or {}))


def test_subclasses_and_hooks_work_in_another_process(worker):
    tagged = Tagged(torch.ones(2))
    tagged.tag = "t"
    tagged.register_hook(lambda grad: grad * 5)

    def use(tagged, counting, wrapper):
        tagged.sum().backward()
        return tagged.describe(), tagged.grad.tolist(), counting.sum(), (wrapper + 1).tolist()

    sent = tagged, torch.ones(2).as_subclass(Counting), Wrapper(torch.ones(2))
    assert worker(use, *sent) == ("t 2.0", [5, 5], "counted", [2, 2])


def test_torchs_small_values_load_without_trust(trip):
    sent = [torch.bfloat16, torch.sparse_coo, torch.channels_last, torch.per_tensor_affine]
    sent += [torch.device("cpu"), torch.Size([1, 2]), torch.relu, nn.functional.gelu, nn.GELU]
    generator, base = torch.Generator().manual_seed(4), torch.zeros(4, dtype=torch.uint8)
    loaded, copy, storage, view = trip((sent, generator, base.untyped_storage(), base[1:]))
    assert loaded == sent
    assert torch.equal(copy.get_state(), generator.get_state())
    view[0] = 9
    assert storage.tolist() == [0, 9, 0, 0]


def test_loaded_tensors_can_be_resized_and_are_freed_one_by_one(path):
    sealift.save([torch.ones(3), torch.ones(1 << 18), torch.ones(1 << 18)], path)
    small, large, dropped = sealift.load(path)
    assert small.resize_(1000)[:3].sum() == 3
    assert large.resize_(1 << 19)[: 1 << 18].sum() == 1 << 18
    storage = weakref.ref(dropped.untyped_storage())
    del dropped
    assert storage() is None


def test_a_tensor_whose_storage_was_freed_is_refused():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(sealift.Error, match="at a: the tensor's storage was freed"):
        sealift.dumps({"a": tensor})


def test_loading_ignores_the_default_device_and_draws_no_random_numbers():
    model, state = nn.Linear(2, 2), torch.get_rng_state()
    with torch.device("meta"):
        assert not copied(model).weight.is_meta
    assert torch.equal(torch.get_rng_state(), state)


def test_a_tensor_past_4_gib_is_whole(path):
    count = (1 << 32) + 3
    tensor = torch.empty(count, dtype=torch.uint8)  # Pages that are only read take no memory.
    marks = [0, 1 << 31, 1 << 32, count - 1]
    tensor[marks] = torch.tensor([1, 2, 3, 4], dtype=torch.uint8)
    sealift.save(tensor, path, codec="zstd")
    for read in (
        lambda: sealift.load(path),
        lambda: sealift.deserialize(sealift.serialize(tensor)),
    ):
        loaded = read()
        assert (loaded.numel(), loaded[marks].tolist()) == (count, [1, 2, 3, 4])
        del loaded
        gc.collect()
