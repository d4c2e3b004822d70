import re
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.optim import lr_scheduler

import sealift
from support import assert_same_state, assert_same_tensor, copied, mlp, train

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)
BATCH = torch.linspace(-1, 1, 24).reshape(6, 4)


def linear():
    return nn.Linear(4, 4)


def called(module):
    module(BATCH)
    return module


def statically_quantized():
    quantization = torch.ao.quantization
    layers = [nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 1), nn.Flatten(), nn.Linear(8, 2)]
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.default_qconfig
    return quantization.convert(called(quantization.prepare(model)))


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).t()


class Child(nn.Module):
    def __init__(self, parent):
        super().__init__()
        self.__dict__["parent"] = parent

    def forward(self, x):
        return x * self.parent.scale


class Parent(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.child = nn.Parameter(torch.tensor(2.0)), Child(self)

    def forward(self, x):
        return self.child(x)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 7


def with_lambda_hooks():
    module = linear()
    module.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
    module.register_forward_hook(lambda _, args, output: Double.apply(output))
    return module


TORCHS_OWN = {
    "mlp": mlp,
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
    "lstm": lambda: nn.LSTM(4, 3, 2),
    "weight_norm": lambda: parametrizations.weight_norm(linear()),
    "weight_norm_gru": lambda: parametrizations.weight_norm(nn.GRU(4, 3), "weight_hh_l0"),
    "old_weight_norm": lambda: nn.utils.weight_norm(linear()),
    "spectral_norm": lambda: parametrizations.spectral_norm(linear()),
    "old_spectral_norm": lambda: nn.utils.spectral_norm(linear()),
    "orthogonal": lambda: parametrizations.orthogonal(linear()),
    "pruned": lambda: prune.l1_unstructured(
        prune.l1_unstructured(linear(), "weight", 3), "weight", 3
    ),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()),
    "lazy_called": lambda: called(nn.LazyLinear(3)),
    "compiled": lambda: torch.compile(mlp(), backend="eager"),
    "compiled_child": lambda: nn.Sequential(called(torch.compile(linear(), backend="eager"))),
    "data_parallel": lambda: nn.DataParallel(mlp()),
}
WITH_CODE = {
    "dynamically_quantized": lambda: torch.ao.quantization.quantize_dynamic(mlp()),
    "statically_quantized": statically_quantized,
    "parametrized": lambda: parametrize.register_parametrization(linear(), "weight", Symmetric()),
    "scripted": lambda: torch.jit.script(mlp()),
    "traced": lambda: nn.Sequential(torch.jit.trace(mlp().eval(), BATCH)),
    "fx": lambda: torch.fx.symbolic_trace(mlp()),
    "own_compiler": lambda: torch.compile(mlp(), backend=lambda graph, _: graph.forward),
    "parent_pointer": Parent,
    "lambda_hooks": with_lambda_hooks,
}


def output_and_gradients(module):
    torch.manual_seed(1)
    output = module(torch.linspace(-1, 1, 24).reshape(6, 4))
    output = output[0] if isinstance(output, tuple) else output
    if output.requires_grad:
        output.square().sum().backward()
    return [output, *(one.grad for one in module.parameters() if one.grad is not None)]


@pytest.mark.parametrize("name", TORCHS_OWN | WITH_CODE)
def test_a_module_gives_the_same_output_in_another_process(name, worker, path):
    module = (TORCHS_OWN | WITH_CODE)[name]()
    sealift.save(module, path)
    trusted = name in WITH_CODE
    results = worker(lambda: output_and_gradients(sealift.load(path, trusted=trusted)))
    for result, expected in zip(results, output_and_gradients(module), strict=True):
        assert_same_tensor(result, expected)


@pytest.mark.parametrize("name", [name for name in TORCHS_OWN | WITH_CODE if name != "lazy"])
def test_the_weights_of_a_module_are_its_state_dict(name):
    module = (TORCHS_OWN | WITH_CODE)[name]()
    data = sealift.dumps(module)
    state, expected = sealift.load_state_dict(data), getattr(module, "module", module).state_dict()
    assert list(state) == list(expected)
    assert state._metadata == expected._metadata
    other = (TORCHS_OWN | WITH_CODE)[name]()
    assert not sealift.restore(other, data)
    assert_same_tensor(output_and_gradients(other)[0], output_and_gradients(module)[0])


def test_ties_modes_and_unlisted_buffers_are_kept(trip):
    model = nn.Sequential(nn.Embedding(20_000, 4), nn.Linear(4, 20_000), nn.Dropout().eval())
    model[1].weight = model[0].weight
    model.register_buffer("cache", torch.ones(2), persistent=False)
    assert len(sealift.dumps(model)) < 420_000
    loaded = trip(model)
    assert loaded[1].weight is loaded[0].weight
    assert [one.training for one in loaded] == [True, True, False]
    assert loaded.cache.tolist() == [1, 1]
    assert_same_state(loaded, model)


def test_a_ddp_wrapper_travels_as_its_module(tmp_path):
    distributed = torch.distributed
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(mlp())
        assert_same_state(copied(wrapped), wrapped.module)
        with pytest.raises(sealift.Error, match="at group: .*ProcessGroup"):
            sealift.dumps({"group": distributed.group.WORLD})
    finally:
        distributed.destroy_process_group()


def test_a_new_hook_does_not_replace_a_loaded_one(script, path):
    sealift.save(with_lambda_hooks(), path)
    code = """
        module = sealift.load(PATH, trusted=True)
        for _ in range(1000):
            module.register_forward_hook(print)
        print(len(module._forward_hooks))
    """
    assert script(code) == "1001"


class Student(nn.Module):
    def __init__(self, as_tuple):
        super().__init__()
        self.body, self.teacher, self.as_tuple = linear(), linear(), as_tuple
        self.teacher.token, self.teacher.lock = "hf_secret".upper(), threading.Lock()

    def __getstate__(self):
        state = vars(self) | {"_modules": {"body": self.body}}
        return (state,) if self.as_tuple else state

    def __setstate__(self, state):
        super().__setstate__(state[0] if isinstance(state, tuple) else state)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_child_that_a_modules_own_state_drops_is_not_saved(as_tuple):
    student = Student(as_tuple)
    data = sealift.dumps(student)
    assert b"HF_SECRET" not in data
    assert list(sealift.loads(data, trusted=True).state_dict()) == ["body.weight", "body.bias"]
    assert_same_tensor(sealift.load_state_dict(data)["body.bias"], student.body.bias)


def test_a_hook_on_a_compiled_wrapper_is_kept():
    compiled = torch.compile(linear(), backend="eager")
    compiled.register_forward_hook(lambda *args: "hooked")
    assert copied(compiled, trusted=True)(BATCH) == "hooked"


def test_an_error_gives_the_attribute_path():
    encoder = nn.ModuleDict({"layers": nn.ModuleList(linear() for _ in range(4))})
    encoder.layers[3].lock = threading.Lock()
    with pytest.raises(sealift.Error, match=re.escape("at model.encoder.layers[3].lock: ")):
        sealift.dumps({"model": nn.ModuleDict({"encoder": encoder})})


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD LBFGS NAdam RAdam RMSprop Rprop SGD"


@pytest.mark.parametrize("name", OPTIMIZERS.split())
def test_an_optimizer_goes_on_moving_the_loaded_model(name):
    model = mlp()
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01)
    run = [model, optimizer, lr_scheduler.ExponentialLR(optimizer, 0.9)]
    train(*run)
    loaded = copied(run[::-1])[::-1]
    train(*run)
    train(*loaded)
    assert_same_state(loaded[0], model)


@pytest.mark.parametrize("make", [mlp, lambda: torch.jit.script(mlp())])
def test_training_goes_on_in_another_process(make, worker):
    model, decay = make(), 0.5
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda epoch: decay**epoch)

    def go_on(*run):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            train(*run)
        return run

    back = worker(go_on, model, optimizer, scheduler)
    train(model, optimizer, scheduler, steps=4)
    train(*back)
    assert_same_state(back[0], model)
    assert back[2].get_last_lr() == [0.001 / 16]


def test_every_scheduler_loads_without_trust():
    optimizer = torch.optim.SGD(mlp().parameters(), lr=0.1, momentum=0.9)
    parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, 5)]
    schedulers = [
        lr_scheduler.SequentialLR(optimizer, parts, [2]),
        lr_scheduler.MultiStepLR(optimizer, [1, 2]),
        lr_scheduler.CyclicLR(optimizer, 0.01, 0.1),
        lr_scheduler.OneCycleLR(optimizer, 0.1, 10),
        lr_scheduler.ReduceLROnPlateau(optimizer),
    ]
    scaler, *loaded = copied([torch.amp.GradScaler("cpu", init_scale=8), *schedulers])
    assert scaler.get_scale() == 8
    for one, scheduler in zip(loaded, schedulers, strict=True):
        assert one.state_dict() == scheduler.state_dict()
        assert one.optimizer is loaded[0].optimizer


def from_older_torch(module, monkeypatch):
    monkeypatch.setattr("sealift._torch.tensors.VERSION", "2.1.0")
    return sealift.dumps(module)


def test_options_that_an_older_torch_lacked_take_their_defaults(monkeypatch):
    model = nn.Sequential(linear(), nn.GELU())
    expected = model(BATCH)
    del model[1].approximate, model[1]._forward_hooks_always_called
    assert torch.equal(sealift.loads(from_older_torch(model, monkeypatch))(BATCH), expected)


def test_a_module_from_an_older_torch_that_cannot_run_is_refused_with_both_versions(monkeypatch):
    model = nn.Conv1d(1, 1, 1, padding_mode="reflect")
    del model.stride
    both = f"torch 2.1.0 and lacks 'stride', which torch {torch.__version__} needs"
    with pytest.raises(sealift.UnsupportedError, match=re.escape(both)):
        sealift.loads(from_older_torch(model, monkeypatch))


@pytest.mark.parametrize("name", TORCHS_OWN)
def test_a_sound_module_from_another_torch_is_not_refused(name, monkeypatch):
    module = TORCHS_OWN[name]()
    loaded = sealift.loads(from_older_torch(module, monkeypatch))
    assert_same_tensor(output_and_gradients(loaded)[0], output_and_gradients(module)[0])
