import argparse
import collections
import contextlib
import copyreg
import dataclasses
import enum
import fractions
import functools
import gc
import os
import pathlib
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import sealift
from forging import Call
from sealift._forms import Kind, Record
from support import copied, mlp

OWN_MODEL = """
    import argparse, dataclasses, enum, pathlib, numpy, torch
    from torch import nn
    TOKEN, SEED = "secret", __import__("os").getpid()
    class Act(enum.Enum):
        RELU = "relu"
    @dataclasses.dataclass
    class Config:
        act: Act = Act.RELU
    def scale(x):
        return x * 2
    class Net(nn.Module):
        seed = SEED
        def __init__(self, seed=SEED):
            super().__init__()
            self.config, self.layer = Config(), nn.Linear(1, 1)
        def forward(self, x):
            return scale(self.layer(x)) if TOKEN else None
"""
SAVE = """
    extras = [numpy.float64(0.5), argparse.Namespace(out=pathlib.Path("runs"))]
    sealift.save({"model": Net(), "extras": extras}, PATH)
"""
LOAD = """
    try:
        saved = sealift.load(PATH, OPTIONS)
        model = saved["model"]
        print(type(model) is Net, model.config.act is Act.RELU, saved["extras"][0])
    except sealift.UntrustedError as error:
        print(error)
"""


def test_a_script_reloads_its_own_model_only_while_it_has_the_same_code(script):
    def load(code, options=""):
        return script(code + LOAD.replace("OPTIONS", options))

    script(OWN_MODEL + SAVE)
    assert load(OWN_MODEL) == "True True 0.5"
    commented = OWN_MODEL.replace(
        "return x * 2", '"Doubles."\n\n        return (x\n * 2)  # Twice.'
    )
    assert (
        load(commented.replace("\n * 2", "\n        * 2").replace("secret", "new"))
        == "True True 0.5"
    )
    edited = OWN_MODEL.replace("x * 2", "x * 3")
    refusal = load(edited)
    assert "__main__.Net, which this process has not defined with the same code" in refusal
    assert all(way in refusal for way in ("allow=", "trusted=True", "load_state_dict"))
    assert load(edited, "allow=[Net]") == "True True 0.5"
    assert load(edited, "trusted=True") == "False True 0.5"
    imported = script(
        "    from train import *" + LOAD.replace("OPTIONS", ""), files={"train.py": OWN_MODEL}
    )
    assert imported == "True True 0.5"


def attacks(marker):
    command = f"touch {marker}"
    optimizer = torch.optim.SGD(mlp().parameters())
    optimizer._patch_step_function = functools.partial(os.system, command)
    return [
        Call(os.system, (command,)),
        Call(eval, (f"open({str(marker)!r}, 'w')",)),
        Call(torch.save, (1, str(marker))),
        Call(Call(getattr, (marker, "touch")).__class__, ()),
        Call(functools.partial(pathlib.Path.touch, marker), ()),
        Call(functools.partial(int), ()),
        Call(nn.Linear, (1, 1)),
        Call(np.ndarray, ((1,), "O", b"\1" * 8)),
        collections.defaultdict(marker.touch),
        optimizer,
        lambda: marker.touch(),
        os,
        sealift.pack(Call(os.system, (command,))),
        torch.fx.symbolic_trace(mlp()),
        torch.jit.script(mlp()),
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_nothing_from_a_message_runs_by_default(tmp_path):
    marker = tmp_path / "ran"
    for attack in attacks(marker):
        data = sealift.dumps({"weight": torch.ones(1), "attack": attack})
        with pytest.raises(sealift.UntrustedError):
            sealift.loads(data)
        assert sealift.load_state_dict(data)["weight"] == 1
    assert not marker.exists()
    copied(attacks(marker)[0], trusted=True)
    assert marker.exists()


@dataclasses.dataclass
class Touching:
    path: pathlib.Path

    def __post_init__(self):
        self.path.touch()


def lures(bait):
    """Messages of reviewed parts alone, with `bait` where a loading hook would call it."""
    from sealift._torch import modules

    def with_attributes(made, **attributes):
        vars(made).update(attributes)
        return made

    def adam(**attributes):
        return with_attributes(torch.optim.Adam(mlp().parameters()), **attributes)

    mapping = types.SimpleNamespace(keys=bait, items=bait, setdefault=bait, get=bait)
    tagged = with_attributes(torch.ones(1), to=bait, tolist=bait, narrow=bait)
    finalizer = (["__del__"], {"parametrizations": {"__del__": bait}})
    fused = adam()
    fused.param_groups[0]["fused"] = True
    fused.state[fused.param_groups[0]["params"][0]]["step"] = tagged
    return [
        Call(collections.OrderedDict, (mapping,)),
        Call(collections.defaultdict, (list, mapping)),
        Call(modules.fill_attributes, (nn.Module(), mapping)),
        Call(modules.fill_parametrized, (with_attributes(nn.Module(), __setstate__=bait), ([], 1))),
        Call(copyreg.__newobj__, (nn.Module,), finalizer, None, None, modules.fill_parametrized),
        Call(copyreg.__newobj__, (nn.Softmax,), mapping),
        Call(copyreg.__newobj__, (argparse.Namespace,), (mapping, mapping)),
        Call(copyreg.__newobj__, (torch.optim.Adam,), {"_patch_step_function": bait}),
        Record(Kind.RECORD, "torch.Generator", {"device": "cuda", "state": tagged}),
        adam(_patch_step_function=bait, profile_hook_step=bait),
        Call(copyreg.__newobj__, (nn.GRU,), nn.GRU(1, 1).__getstate__() | {"mode": mapping}),
        fused,
    ]


@pytest.mark.parametrize("writer", [torch.__version__, "2.1.0"])
def test_a_load_never_calls_what_a_message_holds(tmp_path, monkeypatch, writer):
    marker = tmp_path / "ran"
    monkeypatch.setattr("sealift._torch.tensors.VERSION", str(writer))
    for lure in lures(functools.partial(Touching, marker)):
        data = sealift.dumps({"_extra_state": lure})
        for read in (
            sealift.loads,
            sealift.load_state_dict,
            functools.partial(sealift.restore, {}),
        ):
            with contextlib.suppress(sealift.Error):
                read(data)
            gc.collect(1)
            assert not marker.exists(), lure
    with pytest.raises(sealift.Error):
        copied(lures(functools.partial(Touching, marker))[0], trusted=True)
    assert marker.exists()


def test_restore_hands_nothing_callable_to_the_target():
    data = sealift.dumps({"epoch": types.SimpleNamespace(keys=torch.relu)})
    with pytest.raises(sealift.UntrustedError, match=r"torch\.relu"):
        sealift.restore({"epoch": 0}, data)


def test_small_messages_cannot_crash_or_exhaust_the_reader():
    from sealift._numpy import make_object_array, make_rng
    from sealift._standard import make_fraction

    handle = torch.utils.hooks.RemovableHandle(collections.OrderedDict())
    handle.id = float("inf")
    twister = np.random.RandomState(0).get_state(legacy=False)
    twister["state"]["pos"] = 1 << 30
    for message in (
        handle,
        Call(make_object_array, ((1,), b"x"), (1, (100_000,), np.dtype("O"), False, [1])),
        Call(make_object_array, ((1 << 32,), b"")),
        Call(make_rng, (twister, None, True)),
        Call(fractions.Fraction, ("1e999999999",)),
        Call(collections.deque, (range(1 << 40),)),
        Call(collections.deque, (torch.ones(1).expand(1 << 40),)),
        Call(make_fraction, ("1e999999999", None)),
    ):
        with pytest.raises(sealift.Error):
            copied(message)


def test_common_checkpoint_entries_load_without_flags():
    generator, legacy = np.random.default_rng(1), np.random.RandomState(2)
    optimizer = torch.optim.SGD(mlp().parameters())
    loaded = copied(
        [torch.__version__, generator, legacy, torch.optim.swa_utils.SWALR(optimizer, 0.1)]
    )
    assert loaded[0] >= (2, 10)
    assert loaded[1].spawn(1)[0].random() == generator.spawn(1)[0].random()
    assert (loaded[1].random(), loaded[2].normal()) == (generator.random(), legacy.normal())
    assert loaded[3].anneal_epochs == 10


def test_a_safe_builder_does_not_make_pointers_from_bytes():
    from sealift._numpy import make_array

    with pytest.raises(sealift.Error, match="Python objects cannot be made from bytes"):
        copied(Call(make_array, (b"\1" * 8, np.dtype(object), (1,), False)))


def test_a_sparse_index_outside_the_tensor_is_refused():
    outside = torch.sparse_coo_tensor([[9]], [1.0], (3,), check_invariants=False)
    with pytest.raises(sealift.DamagedError, match="parts do not fit"):
        copied(outside)


def test_the_state_of_shared_objects_cannot_be_set():
    class Mode(enum.Enum):
        ON = 1

    def forge(cls, *rest):
        return Call(copyreg.__newobj__, (cls, 1), *rest)

    for attack in (forge(Mode, {"_value_": 2}), Call(Mode, (1,), {"_value_": 2})):
        with pytest.raises(sealift.UntrustedError):
            copied(attack)
    assert Mode.ON.value == 1


@pytest.mark.parametrize("hook", ["__setstate__", "__del__", "__new__", "__getattribute__"])
def test_a_local_class_with_a_loading_hook_needs_leave(hook):
    inherited = getattr(nn.Module, hook, lambda self: None)
    base = type("Base", (nn.Module,), {hook: lambda *args: inherited(*args)})
    cls = type("Hooked", (base,), {})
    with pytest.raises(sealift.UntrustedError, match=f"Hooked, which runs Base.{hook}"):
        copied(cls())
    assert type(copied(cls(), allow=[cls])) is cls


def swish(x):
    return x * x.sigmoid()


class Plain:
    pass


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.plain = swish, Plain()
        self.register_forward_hook(self.hook)

    def hook(self, *args):
        return 5

    def forward(self):
        return None


def test_one_error_lists_all_that_is_needed_and_allow_supplies_it():
    with pytest.raises(sealift.UntrustedError) as caught:
        copied(Hooked())
    for needed in ("test_trust.swish (at act)", "test_trust.Plain", "test_trust.Hooked.hook"):
        assert needed in str(caught.value).replace("state.", "")
    loaded = copied(Hooked(), allow=[Hooked, Plain, swish])
    assert (loaded.act, loaded()) == (swish, 5)
    with pytest.raises(sealift.Error, match="allow takes classes and functions"):
        copied(1, allow=["Hooked"])


VENDOR = """
    __version__ = "4.2"
    print("imported")
    from torch import nn
    class Block(nn.Linear):
        pass
"""


def test_missing_packages_are_named_together_and_the_weights_stay_readable(script, path):
    code = """
        import sys
        sys.path.append("site-packages")
        import vendor, second
        class Wrapper:
            def run(self): return second.run()
        sealift.save({"model": vendor.Block(2, 3), "wrapper": Wrapper()}, PATH)
    """
    files = {"site-packages/vendor.py": VENDOR, "site-packages/second.py": "__version__ = '1'"}
    script(code, files=files)
    for trusted in (False, True):
        with pytest.raises(sealift.MissingPackageError) as caught:
            sealift.load(path, trusted=trusted)
        assert "vendor 4.2, for vendor.Block (at model)" in str(caught.value)
        assert "second 1, for second (at wrapper" in str(caught.value)
    assert sealift.load_state_dict(path)["model.weight"].shape == (3, 2)

    code = """
        import sys
        sys.path.append("site-packages")
        try:
            sealift.load(PATH)
        except sealift.UntrustedError:
            print("refused")
        import vendor
        print(type(sealift.loads(sealift.dumps(vendor.Block(1, 1)))).__name__)
    """
    assert script(code, files=files).split() == ["refused", "imported", "Block"]


def test_a_name_that_a_package_has_lost_gives_both_versions(monkeypatch):
    data = sealift.dumps(torch.utils.data.TensorDataset)
    monkeypatch.delattr(torch.utils.data.dataset, "TensorDataset")
    with pytest.raises(
        sealift.UnsupportedError, match=r"sender had torch 2\S+, and this is torch 2"
    ):
        sealift.loads(data, trusted=True)


def test_names_from_a_message_are_escaped():
    cls = type("A\x1b[2J", (), {})
    with pytest.raises(sealift.UntrustedError) as caught:
        copied({"k\x1b": cls})
    assert "\x1b" not in str(caught.value)
    assert "A\\x1b[2J" in str(caught.value)


def test_a_registered_type_loads_without_trust_or_code(worker):
    def define():
        class Tokenizer:
            def __init__(self, words):
                self.words, self.module = words, sys

        return sealift.register(
            Tokenizer, "tokenizer", to_state=lambda one: one.words, from_state=Tokenizer
        )

    one = define()(["a"])
    data = sealift.dumps([one, one])
    assert b"__init__" not in data

    def load():
        try:
            sealift.loads(data)
        except sealift.UnsupportedError as error:
            refusal = str(error)
        define()
        first, second = sealift.loads(data)
        return refusal, first.words, first is second

    refusal, *loaded = worker(load)
    assert "call sealift.register for the type 'tokenizer'" in refusal
    assert loaded == [["a"], True]


def test_a_registered_dataclass_may_gain_fields_with_defaults():
    def define(*fields):
        return sealift.register(dataclasses.make_dataclass("Evolving", fields))

    data = sealift.dumps(define("lr", "steps")(0.1, 5))
    newer = define("steps", "lr", ("decay", float, 0.5))
    assert sealift.loads(data) == newer(5, 0.1, 0.5)
    derived = newer(1, 2)
    derived.total = 3
    assert copied(derived).total == 3
    define("lr", "epochs")
    with pytest.raises(sealift.MismatchError, match="no field steps; the message lacks epochs"):
        sealift.loads(data)


def test_register_refuses_what_could_not_work():
    with pytest.raises(sealift.Error, match="not a dataclass"):
        sealift.register(types.SimpleNamespace)
    with pytest.raises(sealift.Error, match="needs both"):
        sealift.register(argparse.Namespace, to_state=vars)
    sealift.register(dataclasses.make_dataclass("First", []), "taken")
    with pytest.raises(sealift.Error, match="registered for another type"):
        sealift.register(dataclasses.make_dataclass("Second", []), "taken")
