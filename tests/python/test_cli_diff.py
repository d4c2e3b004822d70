import copy
import math
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import sealift
from command import DIFFERENT, USAGE, complaint, needs_command, printed, report, run
from support import mlp, train

pytestmark = needs_command


@pytest.fixture
def files(tmp_path):
    def save(first, second):
        sealift.save(first, tmp_path / "a.slift")
        sealift.save(second, tmp_path / "b.slift", codec="float")
        return tmp_path / "a.slift", tmp_path / "b.slift"

    return save


def changes(*arguments, kind="tensors"):
    return {one["name"]: one for one in report("diff", *arguments, status=DIFFERENT)[kind]}


def trained(steps=1):
    model = nn.Sequential(mlp(), nn.Dropout(0.0))
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, steps=steps)
    return {"model": model, "optimizer": optimizer, "epoch": 1, "array": np.arange(9)}


def test_equal_runs_are_equal(files):
    assert printed("diff", *files(trained(), trained())).startswith("No differences in ")


def test_names_shapes_dtypes_and_values(files):
    ones = torch.ones(2, 2)
    first = {"gone": ones, "shape": ones, "dtype": ones, "values": ones, "same": ones, "meta": ones}
    second = {"same": ones, "values": torch.tensor([[1, 4], [math.nan, 1]]), "new": ones}
    second |= {"shape": ones.flatten(), "dtype": ones.half(), "meta": ones.to("meta")}
    a, b = files(first, second)
    assert printed("diff", a, b, status=DIFFERENT).splitlines() == [
        f"gone: only in {a}: float32 [2, 2]",
        "shape: float32 [2, 2] -> float32 [4]",
        "dtype: float32 [2, 2] -> float16 [2, 2], with equal values",
        "values: 2 of 4 values differ, max abs 3, max rel 0.75, 1 with NaN or infinity",
        "meta: float32 [2, 2] -> float32 [2, 2] meta",
        f"new: only in {b}: float32 [2, 2]",
        "Differences in 6 of 7 tensors and 0 of 0 other values.",
    ]


SMALL_FLOATS = """float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float8_e8m0fnu""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_bit_pattern_of_a_small_float_has_torchs_value(name, files):
    dtype = getattr(torch, name)
    patterns = torch.arange(256**dtype.itemsize).to(
        {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    )
    values = patterns.view(dtype)
    assert changes(*files({"x": values}, {"x": values.double()}))["x"]["differing"] == 0


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_the_figures_are_torchs(files):
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 bfloat16 float32 float64"
    sides = [{}, {}]
    for name in [*names.split(), "complex32", "complex64", "complex128"]:
        dtype = getattr(torch, name)
        for side in sides:
            values = torch.randn(150_000, dtype=torch.complex64 if dtype.is_complex else None) * 9
            side[name] = (values if dtype.is_signed else values.abs().floor()).to(dtype)
    found = changes(*files(*sides))
    for name in sides[0]:
        a, b = (side[name].to(torch.complex128) for side in sides)
        gap = (a - b).abs()
        assert found[name]["differing"] == (gap != 0).sum()
        assert found[name]["max_abs"] == pytest.approx(gap.max().item())
        relative = (gap / torch.maximum(a.abs(), b.abs())).nan_to_num()
        assert found[name]["max_rel"] == pytest.approx(relative.max().item())


def test_large_integers_packed_floats_and_bare_bits(files):
    def side(number, byte):
        raw = torch.tensor([byte, 7], dtype=torch.uint8)
        packed, bare = raw.view(torch.float4_e2m1fn_x2), raw.view(torch.bits8)
        return {"large": torch.tensor([number]), "packed": packed, "bare": bare}

    found = changes(*files(side(2**62, 0x17), side(2**62 + 1, 0x1F)))
    assert (found["large"]["differing"], found["large"]["max_abs"]) == (1, 1)
    assert [found["packed"][key] for key in ("differing", "count", "max_abs")] == [1, 4, 12]
    assert (found["bare"]["differing"], "max_abs" in found["bare"]) == (1, False)


def test_values_are_compared_whatever_the_strides(files):
    base, waves = torch.rand(500, 700), torch.randn(9, dtype=torch.complex64)
    views = {"t": base.T, "gaps": base[::2, 5:], "conj": waves.conj(), "neg": waves.conj().imag}
    views |= {"expanded": base[0].expand(3, 700), "nan": torch.tensor([math.nan, math.inf])}
    dense = {name: torch.empty(v.shape, dtype=v.dtype).copy_(v) for name, v in views.items()}
    run("diff", *files(views, dense))
    dense["t"][699, 3] += 1
    found = changes(*files(dense, views))
    assert [(name, one["differing"]) for name, one in found.items()] == [("t", 1)]
    vast = [torch.tensor([1.0, last]).expand(10**15, 2) for last in (2.0, 3.0)]
    assert changes(*files(*vast))[""]["differing"] == 10**15


@pytest.mark.filterwarnings("ignore")
def test_composite_tensors_are_compared_by_their_parts(files):
    def side(scale):
        quantized = torch.quantize_per_tensor(torch.ones(2) * scale, scale, 0, torch.qint8)
        return {"sparse": (torch.eye(3) * scale).to_sparse(), "quantized": quantized}

    run("diff", *files(side(1.0), side(1.0)))
    a, b = files(side(1.0), side(2.0))
    assert changes(a, b, "--tensors").keys() == {"sparse.values"}
    assert changes(a, b, "--tensors", kind="values").keys() == {"quantized.scale"}


def test_other_values_count_unless_only_tensors_are_asked_for(files):
    second = trained()
    second["epoch"], second["model"][1].p, second["array"][4] = 2, 0.5, 0
    second["optimizer"].param_groups[0]["lr"] = 0.25
    second["model"][0][2] = nn.Tanh()
    second["model"][0][0].bias.grad += 1
    a, b = files(trained(), second)
    said = printed("diff", a, b, status=DIFFERENT)
    for line in [
        "epoch: 1 -> 2",
        "model.1.p: 0.0 -> 0.5",
        "optimizer.param_groups.0.options.lr: 0.001 -> 0.25",
        "model.0.0.bias.grad: 8 of 8 values differ",
        "1 of 72 bytes differs",
        "ReLU -> ",
    ]:
        assert line in said
    assert said.count("0.001 -> 0.25") == 1
    assert "Only the state dicts' tensors were compared" in printed("diff", a, b, "--tensors")


def test_code_is_compared_but_not_where_it_was_defined(script, path, tmp_path):
    code = """
        class Scaler:
            def apply(self, x): return x * {}
        sealift.save(Scaler(), PATH)
    """
    for folder, factor in [("one", 2), ("two", 2), ("three", 3)]:
        script(code.format(factor), folder=folder)
        path.rename(tmp_path / f"{folder}.slift")
    run("diff", "one.slift", "two.slift", cwd=tmp_path)
    said = printed("diff", "one.slift", "three.slift", cwd=tmp_path, status=DIFFERENT)
    assert "carried code apply has changed" in said


def test_a_part_against_safetensors(path, tmp_path):
    value, flat = trained(), tmp_path / "model.safetensors"
    sealift.save(value, path)
    safetensors.torch.save_file(value["model"].state_dict(), flat)
    found = report("diff", path, flat, "--first-at", "model")
    assert (found["same"], found["tensors_only"], found["tensors_compared"]) == (True, True, 9)
    run("diff", flat, path, "--first-at", "0.3", "--second-at", "model.0.3")
    safetensors.torch.save_file(value["model"].state_dict(), path, {"note": "new"})
    assert changes(flat, path, kind="values").keys() == {"__metadata__.note"}


def test_cycles_end_and_long_lists_are_shortened(files):
    sides = [
        [float(i + shift) for i in range(30)] + [str(i + shift) for i in range(70)]
        for shift in (0, 1)
    ]
    for side in sides:
        side.append(side)
    a, b = files(*sides)
    assert "and 50 more" in printed("diff", a, b, status=DIFFERENT)
    assert len(printed("diff", a, b, "--all", status=DIFFERENT).splitlines()) == 101


def test_the_order_of_a_modules_children_counts_but_not_a_dicts(files):
    layers = [("linear", nn.Linear(2, 2)), ("relu", nn.ReLU())]
    run("diff", *files(dict(layers), dict(layers[::-1])))
    a, b = files(*({"net": nn.Sequential(OrderedDict(one))} for one in (layers, layers[::-1])))
    assert "net: its children are in another order" in printed("diff", a, b, status=DIFFERENT)
    assert changes(a, b, kind="values")["net"]["reordered"]


def test_a_tensor_that_both_have_counts_where_only_one_has_it(files):
    first = nn.Linear(2, 2)
    second = copy.deepcopy(first)
    second.bias.grad = gradient = torch.ones(2)
    found = changes(*files([first, gradient], [second, gradient]), kind="values")
    assert found.keys() == {"0.bias.grad"}


def test_having_no_tensors_to_compare_is_not_being_equal(files):
    a, b = files({"weight": np.ones(2)}, {"weight": np.zeros(2)})
    assert "neither input has one" in complaint("diff", a, b, "--tensors", status=USAGE)


def test_json_has_the_whole_of_a_changed_string(files):
    found = changes(*files("x" * 100 + "a", "x" * 100 + "b"), kind="values")[""]
    assert (found["first"][-2:], found["second"][-2:]) == ("a'", "b'")
