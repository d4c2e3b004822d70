"""Files that the safetensors package wrote."""

import io
import json
import os
import random
import subprocess

import pytest
import safetensors.torch
import torch

import sealift
from support import assert_same_state, assert_same_tensor, mlp

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float4_e2m1fn_x2""".split()  # noqa: SIM905


def on_disk(data, path):
    path.write_bytes(data)
    return path


READERS = {
    "file": lambda data, path: sealift.load_state_dict(on_disk(data, path)),
    "mapped": lambda data, path: sealift.load_state_dict(on_disk(data, path), mmap=True),
    "bytes": lambda data, _: sealift.load_state_dict(data),
    "frames": lambda data, _: sealift.load_state_dict([data[:5], data[5:301], data[301:]]),
    "stream": lambda data, _: sealift.load_state_dict(io.BytesIO(data)),
}


@pytest.fixture(params=READERS)
def read(request, path):
    return lambda data: READERS[request.param](data, path)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same_tensor(actual[name], tensor)


def forged(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_every_dtype_and_shape_arrives(read):
    torch.manual_seed(0)
    tensors = {
        name: torch.randint(2 if name == "bool" else 256, (3, 24), dtype=torch.uint8).view(
            getattr(torch, name)
        )
        for name in DTYPES
    }
    tensors |= {"0-d": torch.tensor(2.5), "empty": torch.ones(2, 0), 'é "\n\\😀': torch.ones(1)}
    assert_same(read(safetensors.torch.save(tensors, {"format": "pt"})), tensors)
    assert read(safetensors.torch.save({})) == {}


def test_tensors_of_any_sizes_arrive(read):
    chance = random.Random(3)
    torch.manual_seed(0)
    sizes = [0, 1, 63, 64, 65, 1000, 65_535, 65_537, 524_288, 1_300_001]
    for _ in range(10):
        tensors = {
            str(i): torch.randint(256, (chance.choice(sizes),), dtype=torch.uint8)
            for i in range(chance.randrange(1, 30))
        }
        found = read(safetensors.torch.save(tensors))
        assert_same(found, tensors)


def test_unaligned_tensors_and_unknown_fields_are_read(read):
    weight = torch.arange(20_000.0, dtype=torch.float64)
    header = {
        "weight": entry([20_000], 1, 160_001, "F64") | {"more": [{"shape": None}, -1.5]},
        "__metadata__": None,
        "flag": entry([], 0, 1),
    }
    for spaces in range(3):
        data = forged(json.dumps(header).encode() + b" " * spaces, b"\7" + weight.numpy().tobytes())
        found = read(data)
        assert_same(found, {"flag": torch.tensor(7, dtype=torch.uint8), "weight": weight})
        assert found["weight"].data_ptr() % 8 == 0


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (forged(b'{"a" 1}'), "stops being JSON at byte 13"),
        (forged(b'{"\xff":1}'), "stops being JSON"),
        (forged({"a": 1}), "'a' is not an object"),
        (
            forged({"a": {"dtype": "U8", "data_offsets": [0, 1]}}, b"x"),
            "'a' needs a dtype, a shape",
        ),
        (forged({"a": entry([-1], 0, 1)}, b"x"), "'a' has a bad 'shape'"),
        (forged({"a": entry([[1]], 0, 1)}, b"x"), "'a' has a bad 'shape'"),
        (forged({"a": entry([1 << 40, 1 << 40], 0, 0)}), "impossible shape"),
        (forged({"a": entry([3], 0, 2)}, b"xy"), "'a' needs 3 bytes, but has 2"),
        (forged({"a": entry([3], 0, 1, "F4")}, b"x"), "not whole bytes"),
        (forged({"a": entry([1], 0, 1, "F6_E2M3")}, b"x"), "dtype 'F6_E2M3'"),
        (forged({"a": entry([2], 0, 2), "b": entry([1], 1, 2)}, b"xy"), "'b' does not start"),
        (forged({"a": entry([1], 1, 2)}, b"xy"), "'a' does not start"),
        (forged({"a": entry([9], 0, 9), "b": entry([9], 9, 18)}, b"x" * 5), "cut short.*'a'"),
        (forged({"a": entry([1 << 60], 0, 1 << 60)}), "cut short|larger than this machine"),
        (forged({"__metadata__": {"step": 1}}), "'__metadata__' has a bad 'step'"),
        (forged({"a": entry([0], 0, 0), "b": entry([0], 0, 0)}).replace(b'"b"', b'"a"'), "two"),
        ((1 << 40).to_bytes(8, "little") + b"{}", "at most 100000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_with_its_cause(read, data, problem):
    with pytest.raises(sealift.Error, match=problem):
        read(data)


def test_every_truncation_is_refused(read):
    data = safetensors.torch.save({"a": torch.ones(3), "b": torch.ones(20)})
    for size in range(1, len(data)):
        with pytest.raises(sealift.DamagedError):
            read(data[:size])


def test_further_bytes_are_refused_in_a_file_and_left_in_a_stream():
    data = safetensors.torch.save({"a": torch.ones(3)}) + b"more"
    with pytest.raises(sealift.DamagedError, match="4 bytes after its last tensor"):
        sealift.load_state_dict(data)
    stream = io.BytesIO(data)
    assert list(sealift.load_state_dict(stream)) == ["a"]
    assert stream.read() == b"more"


def test_restore_checks_everything_first(path):
    safetensors.torch.save_file(mlp(1).state_dict(), path)
    model = mlp(2)
    sealift.restore(model, path)
    assert_same_state(model, mlp(1))
    wider = mlp(2, width=9)
    with pytest.raises(sealift.MismatchError, match=r"0.weight has shape \[9, 4\]"):
        sealift.restore(wider, path)
    assert_same_state(wider, mlp(2, width=9))


def test_at_picks_the_tensors_under_a_prefix(path):
    safetensors.torch.save_file(mlp(1).state_dict(), path)
    assert_same(sealift.load_state_dict(path, at="3"), mlp(1)[3].state_dict())
    layer = torch.nn.Linear(4, 8)
    sealift.restore(layer, path, at="0")
    assert_same_state(layer, mlp(1)[0])


def test_load_says_what_reads_such_a_file(path):
    safetensors.torch.save_file({"a": torch.ones(1)}, path)
    with pytest.raises(sealift.DamagedError, match="safetensors file.*load_state_dict"):
        sealift.load(path)


@pytest.fixture(scope="module")
def gpt2():
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    except OSError as error:
        pytest.skip(f"cannot download distilgpt2: {error}")


@pytest.mark.parametrize("shard_size", ["10GB", "100MB"])
def test_a_hugging_face_model_with_tied_weights_restores(gpt2, tmp_path, shard_size):
    gpt2.save_pretrained(tmp_path, max_shard_size=shard_size)
    (weights,) = [*tmp_path.glob("model.safetensors*")]
    assert weights.name.endswith(".index.json") == (shard_size == "100MB")
    model = type(gpt2)(gpt2.config).eval()
    assert not sealift.restore(model, weights)
    assert model.lm_head.weight is model.transformer.wte.weight
    tokens = torch.arange(12)[None]
    assert torch.equal(model(tokens).logits, gpt2(tokens).logits)


@pytest.mark.skipif("SEALIFT_BUILD" not in os.environ, reason="needs the C++ build")
def test_a_libtorch_program_runs_a_hugging_face_model_and_gives_its_weights_back(tmp_path, path):
    hub, torchvision = map(pytest.importorskip, ("huggingface_hub", "torchvision"))
    try:
        weights = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download ResNet-18: {error}")
    build, back = os.environ["SEALIFT_BUILD"], tmp_path / "back.safetensors"
    subprocess.run([f"{build}/examples/example_resnet", weights, path], check=True)
    model, results = torchvision.models.resnet18().eval(), sealift.load_state_dict(path)
    model.load_state_dict(safetensors.torch.load_file(weights))
    torch.testing.assert_close(results["scores"], model(results["images"]))
    subprocess.run([f"{build}/src/cli/sealift", "convert", "--at=model", path, back], check=True)
    assert_same(safetensors.torch.load_file(back), model.state_dict())


@pytest.mark.parametrize(
    ("weight_map", "problem"),
    [
        ({"a": "one", "b": "absent"}, "shard 'absent': .*No such file"),
        ({"a": "one", "c": "one"}, "shard 'one': it lacks tensor 'c'"),
        ({"a": "../model/one"}, "own folder"),
        ({"a": "one", "b": "both"}, "two tensors named 'a'"),
        ({"a": "model.safetensors.index.json"}, "not a safetensors file"),
        ({"a": "pointer"}, "shard 'pointer': .*git lfs pull"),
        ({"a": 1}, "weight_map of file names"),
        ({}, "lists no tensors"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(tmp_path, weight_map, problem):
    index = tmp_path / "model/model.safetensors.index.json"
    index.parent.mkdir()
    safetensors.torch.save_file({"a": torch.ones(1)}, index.parent / "one")
    safetensors.torch.save_file({"a": torch.ones(1), "b": torch.ones(1)}, index.parent / "both")
    (index.parent / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    index.write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(sealift.Error, match=problem):
        sealift.load_state_dict(index)


def test_a_variants_index_is_read_as_an_editor_may_have_saved_it(tmp_path):
    tensors = {"é": torch.ones(1)}
    safetensors.torch.save_file(tensors, tmp_path / "one")
    index = tmp_path / "model.safetensors.index.fp16.json"
    index.write_text('{\n"weight_map": {"é": "one"}\n}\n', "utf-8-sig", newline="\r\n")
    assert_same(sealift.load_state_dict(index), tensors)
