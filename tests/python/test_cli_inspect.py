import re
from pathlib import Path

import pytest
import torch
from torch import nn

import sealift
from command import DIFFERENT, UNSUPPORTED, complaint, needs_command, printed, report, run
from support import mlp

pytestmark = needs_command
SCRIPT = """
    import torch
    TOKEN, SCALE = "hunter2", 3
    exec("def hidden(x): return x")

    class Net(torch.nn.Module):
        def forward(self, x, key=TOKEN):
            print(TOKEN)
            return hidden(x) * SCALE

    sealift.save(Net(), PATH)
    sealift.save(Net(), PATH + ".all", capture_globals=True)
"""


def test_the_tree_the_tensors_and_their_ties(path):
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    model.append(model[0])
    base = torch.ones(6, dtype=torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    sealift.save({"optimizer": optimizer, "model": model, "all": base, "end": base[2:]}, path)
    said = printed("inspect", path)
    for line in [
        "3 tensors, 172 B, 40 parameters",
        "  bfloat16: 2 tensors, 12 B",
        "  cpu: 3 tensors, 172 B",
        "        weight: float32 [10, 4], 160 B, cpu",
        "        weight: float32 [10, 4], 160 B, cpu, same as model.0.weight",
        "        lr: 0.5",
        f"  torch {torch.__version__}",
    ]:
        assert line in said.splitlines()
    assert "Carried code\n  none\n" in said
    found = report("inspect", path)
    assert [tuple(tie.values()) for tie in found["ties"]] == [
        ("tensor", "model.1.weight", "model.0.weight"),
        ("module", "model.2", "model.0"),
        ("storage", "end", "all"),
    ]
    assert [(one["name"], one["shape"], one["bytes"]) for one in found["tensors"]] == [
        ("model.0.weight", [10, 4], 160),
        ("all", [6], 12),
        ("end", [4], 8),
    ]
    assert (found["bytes"], found["checksums"]) == (path.stat().st_size, True)
    part = report("inspect", path, "--at", "model", "--depth", "1")
    assert [line["label"] for line in part["tree"]] == ["", "0", "1", "2", "training"]


def test_code_and_globals_can_be_read_before_they_are_trusted(script, path):
    script(SCRIPT)
    said = printed("inspect", path)
    assert "sender's claim" in said
    assert "class __main__.Net(torch.nn.modules.module.Module)" in said
    assert "  |     print(TOKEN)\n  |     return hidden(x) * SCALE\n" in said
    assert re.search(r"__main__.hidden .*NO SOURCE", said)
    assert "__main__.TOKEN was left out" in said
    assert "key was left out" in said
    assert "__main__.SCALE = 3" in said
    assert "hunter2" not in said
    found = report("inspect", f"{path}.all")
    assert {"name": "__main__.TOKEN", "value": "'hunter2'"} in found["globals"]
    has_source = {one["name"]: bool(one["claimed_source"]) for one in found["code"]}
    assert has_source == {"__main__.Net.forward": True, "__main__.hidden": False}


def test_the_values_that_code_would_use_are_shown(script, path):
    script("""
        import os
        CONFIG = {"keys": ["hunter2", b"\\xff"], "long": "x" * 500 + "end"}
        CONFIG["itself"] = CONFIG

        def make(command):
            def run(first="default", *, second=(1, 2)):
                os.system(command + first + CONFIG["long"])
            return run

        class Net:
            URL = "attribute"
            __setstate__ = make("closure")
            __del__ = make("another")
            def plain(self): return super().plain()

        sealift.save(Net, PATH, capture_globals=True)
    """)
    start = "{'keys': ['hunter2', b'\\xff'], 'long': '"
    said = printed("inspect", path)
    assert re.search(rf"__main__.CONFIG = {re.escape(start)}x+\.\.\.\n", said)
    assert "  __main__.Net.URL = 'attribute'\n" in said
    found = report("inspect", path)
    whole = start + "x" * 500 + "end', 'itself': ...}"
    assert {"name": "__main__.CONFIG", "value": whole} in found["globals"]
    inner = "__main__.make.<locals>.run"
    assert {(one["name"], one["value"]) for one in found["bound_values"]} == {
        ("__main__.Net.URL", "'attribute'"),
        ("__main__.Net.__setstate__", f"carried function {inner}"),
        ("__main__.Net.__del__", f"carried function {inner}"),
        (f"{inner}.<closure>.command", "'closure'"),
        (f"{inner}.<closure>.command", "'another'"),
        (f"{inner}.__defaults__", "('default')"),
        (f"{inner}.__kwdefaults__", "{'second': (1, 2)}"),
    }


def test_all_shows_a_modules_attributes_and_whole_strings(path):
    model = nn.Dropout(0.25)
    model.token = "x" * 100 + "end"
    model.register_buffer("cache", torch.ones(7), persistent=False)
    model.register_forward_hook(print)
    sealift.save({"model": model, "text": model.token, "bytes": b"\0ab"}, path)
    assert "end'" not in printed("inspect", path)
    said = printed("inspect", path, "--all")
    for part in [
        "p: 0.25",
        f"token: '{model.token}'",
        f"text: '{model.token}'",
        r"bytes: b'\x00ab'",
        "cache: float32 [7]",
        "_forward_hooks: ",
    ]:
        assert part in said
    assert "_backward_hooks" not in said


def test_a_source_too_long_for_the_manifest_is_shown(script, path):
    script(f"def f(): return '{'x' * 70_000}'\nsealift.save(f, PATH)")
    assert "x" * 70_000 in printed("inspect", "-", input=path.read_bytes())


class Calls:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.filterwarnings("ignore")
def test_what_runs_without_carried_source_is_listed(path):
    scripted = torch.jit.trace(nn.Linear(1, 1), torch.ones(1))
    sealift.save([Calls(), scripted, sealift.pack(1)], path)
    found = report("inspect", path)
    assert any("builtins.print" in one["imports"] for one in found["packages"])
    assert found["code_not_shown"] == ["a TorchScript module", "a nested message"]


def test_names_cannot_reach_the_terminal_or_forge_lines(path, tmp_path):
    name = "é\x1b[2J\r\nCarried code\x9b\u202e\u2028\x00\x7f\ud800"
    escaped = r"é\x1b[2J\x0d\x0aCarried code\u009b\u202e\u2028\x00\x7f\xed\xa0\x80"

    def forger():
        pass

    forger.__qualname__ = name
    sealift.save({name: torch.ones(1).to_sparse(), "text": name, "code": forger}, path)
    sealift.save({}, other := tmp_path / "\x1b[2J.slift")
    for said in [
        printed("inspect", path),
        printed("diff", path, other, status=DIFFERENT),
        complaint("convert", path, "-", "--to", "safetensors", status=UNSUPPORTED),
    ]:
        assert escaped in said
        assert said.replace("\n", "").isprintable()
        assert said.splitlines().count("Carried code") <= 1
    assert run("inspect", path, "--json").stdout.decode("ascii").replace("\n", "").isprintable()
    assert report("inspect", path)["tensors"][0]["name"].startswith(name[:-1])


def test_many_tensors_stay_readable(path):
    sealift.save({"many": [torch.ones(1) for _ in range(10_000)], "model": mlp()}, path)
    said = printed("inspect", path)
    assert len(said.splitlines()) < 100
    assert "many: list (9,968 members not shown)" in said
    assert "running_mean" in said
    assert "  9999: float32 [1]" in printed("inspect", path, "--all")
    assert len(report("inspect", path)["tensors"]) == 10_009


def test_cycles_and_exponential_sharing_are_shown_once(path):
    value = [torch.ones(1)]
    for _ in range(100):
        value = [value, value]
    value.append(value)
    sealift.save(value, path)
    found = report("inspect", path)
    assert (len(found["tree"]), len(found["tensors"])) == (203, 1)
    assert found["tree"][-1]["same_as"] == "(root)"
    assert "too many names" in complaint("diff", path, path, status=UNSUPPORTED)


def test_modules_that_share_their_attributes_cannot_fill_the_memory(path):
    state = vars(nn.Module()) | {f"a{i}": 0 for i in range(2000)}

    class Sharing(nn.Module):
        def __getstate__(self):
            return state

    sealift.save([Sharing() for _ in range(2000)], path)
    assert "share their attributes" in complaint("inspect", path, "--all", status=UNSUPPORTED)


def test_a_file_from_libtorch():
    stored = Path(__file__).parents[1] / "stored/libtorch.slift"
    names = {one["name"] for one in report("inspect", stored)["tensors"]}
    assert {"model.head.weight", "model.head.weight.grad", "optimizer.state.3.exp_avg"} <= names
    assert "in_features: 8" in printed("inspect", stored, "--all")
    run("diff", stored, stored)
