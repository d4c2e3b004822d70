import json

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

import sealift
from command import UNSUPPORTED, complaint, needs_command, report, run
from support import assert_same_tensor, bits, mlp, train

pytestmark = needs_command
DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float4_e2m1fn_x2""".split()  # noqa: SIM905


@pytest.fixture
def flat(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same_tensor(actual[name], tensor)


@pytest.mark.parametrize("codec", ["none", "zstd", "float"])
def test_a_change_of_codec_in_place_gives_the_bytes_that_the_library_writes(codec, path):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer)
    many = [torch.rand(size) for size in [3, 20_000, 0, 131_072, 300_001, *range(1000)]]
    value = {"model": model, "optimizer": optimizer, "code": lambda x: x + 1, "many": many}
    path.write_bytes(sealift.dumps(value, codec="zstd"))
    assert complaint("convert", path, path, "--codec", codec) == ""
    assert path.read_bytes() == sealift.dumps(value, codec=codec)


def test_every_dtype_and_the_metadata_go_there_and_back(path, flat):
    noise = torch.randint(0, 2, (3, 8), dtype=torch.uint8)
    tensors = {"odd": noise[0, :3].clone(), "scalar": torch.tensor(1.5), "empty": torch.ones(0, 3)}
    tensors |= {name: noise.clone().view(getattr(torch, name)) for name in DTYPES}
    metadata = {"format": "np", 'a "b"\n': "é"}
    safetensors.torch.save_file(tensors, flat, metadata)
    run("convert", flat, path, "--codec", "float")
    assert_same(sealift.load(path), tensors)
    assert report("inspect", path)["format"] == "sealift"
    flat.unlink()
    assert complaint("convert", path, flat) == ""
    assert_same(safetensors.torch.load_file(flat), tensors)
    assert safetensors.safe_open(flat, "pt").metadata() == metadata
    size = int.from_bytes(flat.read_bytes()[:8], "little")
    header = json.loads(flat.read_bytes()[8 : 8 + size])
    for name, tensor in tensors.items():
        assert (8 + size + header[name]["data_offsets"][0]) % tensor.itemsize == 0


@pytest.mark.parametrize("codec", ["none", "float"])
def test_views_are_written_as_their_values(codec, path, flat):
    base, waves = torch.rand(60, 70, 80), torch.randn(5, 7, dtype=torch.complex64)
    tensors = {
        "base": base,
        "permuted": base.permute(2, 0, 1),
        "gaps": base[3:, ::3, 5:9],
        "row": base[31],
        "windows": base.flatten()[:150_000].unfold(0, 5, 2),
        "expanded": torch.arange(3)[:, None].expand(2, 3, 4),
        "several boxes": torch.randint(256, (1801, 7, 3001), dtype=torch.uint8).permute(1, 2, 0),
        "conjugate": waves.conj().T,
        "negative": waves.conj().imag,
        "both": torch._neg_view(waves.conj()),
        "negative integers": torch._neg_view(torch.arange(-2, 3, dtype=torch.int16)),
    }
    sealift.save(tensors, path, codec=codec)
    run("convert", path, flat)
    assert_same(safetensors.torch.load_file(flat), tensors)


class Renaming(nn.Linear):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "kernel"] = self.weight


def test_names_are_those_of_load_state_dict(path, flat):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer)
    value = {"model": model, "optimizer": optimizer, "plain": mlp(1).state_dict()}
    value |= {"own": Renaming(2, 2), "a.b": torch.ones(1), "a": {"b": torch.zeros(2)}}
    sealift.save(value, path)
    for at in ("", "model", "plain", "own"):
        run("convert", path, flat, "--at", at)
        assert_same(safetensors.torch.load_file(flat), sealift.load_state_dict(path, at=at))
    assert safetensors.safe_open(flat, "pt").metadata() == {"format": "pt"}


def test_it_says_what_it_leaves_out(path, flat):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[0].bias.grad = torch.ones(2)
    model.register_buffer("cache", torch.ones(1), persistent=False)
    sealift.save({"model": model, "epoch": 3, "hook": lambda: 1}, path)
    said = complaint("convert", path, flat)
    assert "classes and settings of 3 modules: model, model.0, model.1" in said
    assert "2 non-tensor values: epoch, hook" in said
    assert "not being in the state dict: 2 tensors" in said
    assert "model.0.bias.grad" in said
    assert "a copy for 1 name: model.1.weight" in said
    assert "all that is not in 'model'" in complaint("convert", path, flat, "--at", "model")


def test_what_safetensors_cannot_hold_is_refused_by_name(path, flat):
    unfit = {
        "sparse": torch.eye(2).to_sparse(),
        "wide": torch.ones(1, dtype=torch.complex128),
        "ghost": torch.ones(1, device="meta"),
        "__metadata__": torch.ones(1),
        "\ud800": torch.ones(1),
    }
    sealift.save({"fine": torch.ones(1), **unfit}, path)
    said = complaint("convert", path, flat, status=UNSUPPORTED)
    assert "5 tensors: sparse (sparse_coo), wide (dtype complex128), ghost (meta" in said
    assert "reserved" in said
    assert "not UTF-8" in said
    assert not flat.exists()


def test_a_real_model_goes_both_ways(path, tmp_path):
    transformers = pytest.importorskip("transformers")
    load = transformers.AutoModelForCausalLM.from_pretrained
    try:
        model = load("distilbert/distilgpt2").eval()
    except OSError as error:
        pytest.skip(f"cannot download distilgpt2: {error}")
    tokens = torch.arange(12)[None]
    logits = bits(model(tokens).logits)

    sealift.save({"model": model}, path)
    model.config.save_pretrained(tmp_path / "ours")
    run("convert", path, tmp_path / "ours/model.safetensors", "--at", "model")
    written = safetensors.torch.load_file(tmp_path / "ours/model.safetensors")
    assert_same(written, model.state_dict())
    assert torch.equal(bits(load(tmp_path / "ours").eval()(tokens).logits), logits)

    model.save_pretrained(tmp_path / "theirs", max_shard_size="100MB")
    index = tmp_path / "theirs/model.safetensors.index.json"
    run("convert", index, path, "--codec", "float")
    run("diff", index, path)
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter)
    model.load_state_dict(sealift.load(path), strict=False)
    assert torch.equal(bits(model(tokens).logits), logits)


def test_the_metadata_of_every_shard_is_kept(flat, tmp_path):
    for name in "ab":
        safetensors.torch.save_file({name: torch.ones(1)}, tmp_path / name, {name: "", "of": name})
    index = tmp_path / "model.safetensors.index.fp16.json"
    index.write_text(json.dumps({"weight_map": {"a": "a", "b": "b"}}))
    run("convert", index, flat)
    expected = {"format": "pt", "a": "", "b": "", "of": "a"}
    assert safetensors.safe_open(flat, "pt").metadata() == expected


def test_what_is_left_out_or_renamed_has_the_name_that_its_owner_knows(path, flat):
    value = {"array": np.ones(2), "dtype": torch.half, "options": {"a": 1, "b": 2}}
    value |= {"saved": mlp().state_dict(), "a.b": torch.ones(1), "a": {"b": torch.ones(2)}}
    sealift.save(value, path)
    said = complaint("convert", path, flat)
    assert "4 non-tensor values: array, dtype, options, saved.state._metadata\n" in said
    assert "which was taken, of 1 tensor: a.b#2\n" in said


def test_a_file_with_no_tensors_is_not_replaced_by_an_empty_one(path):
    sealift.save({"weight": np.ones(2)}, path)
    assert "no tensor" in complaint("convert", path, path, "--to=safetensors", status=UNSUPPORTED)
    assert list(sealift.load(path)) == ["weight"]


def test_a_web_of_other_objects_beside_the_tensors_is_no_obstacle(path, flat):
    web = [[] for _ in range(30)]
    for one in web:
        one += web
    sealift.save({"web": web, "weight": torch.ones(1)}, path)
    assert "1 non-tensor value: web\n" in complaint("convert", path, flat)
    run("diff", path, path)
