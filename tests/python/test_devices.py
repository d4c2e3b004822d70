"""Placement and staging without a GPU. See test_gpu.py for the real thing."""

import contextlib
import ctypes
import gc
import io
import os
import pathlib
import pickle
import weakref

import pytest
import torch
from torch import nn

import sealift
from sealift._forms import Kind, Plan, Record, Way
from sealift._torch import devices, plans, tensors
from support import assert_same_state, copied, mlp, train

LATE_CUDA = pathlib.Path(os.environ.get("SEALIFT_BUILD", ""), "tests/device/liblate_cuda.so")
FIELDS = "device_count calls_until_failure device_capacity calls copies waits unfinished"


class LateCuda(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in FIELDS.split()]


@contextlib.contextmanager
def tagged(device):
    """Makes the writer take every tensor to be on that device."""
    real_plan = plans.plan_for

    def plan_for(kind, name, ask_for):
        is_plain = kind in (torch.Tensor, nn.Parameter)
        return Plan(Way.DESCRIBED_TENSOR, name) if is_plain else real_plan(kind, name, ask_for)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "plan_for", plan_for)
        patch.setattr(devices, "name_of", lambda tensor: device)
        patch.setattr(devices, "CUDA_LIBRARY", devices.CUDA_LIBRARY.replace("libtorch", "none"))
        yield


@pytest.fixture
def cuda(monkeypatch):
    """Two GPUs, the second one current. Their memory is the CPU's, and copies finish late."""
    if not LATE_CUDA.exists():
        pytest.skip("needs the C++ build")
    library = ctypes.CDLL(LATE_CUDA)
    library.late_cuda.restype = ctypes.POINTER(LateCuda)
    state = library.late_cuda().contents
    state.copies = state.waits = 0
    state.asked, state.waited_for = [], []
    monkeypatch.setattr(devices, "CUDA_LIBRARY", str(LATE_CUDA))
    monkeypatch.setattr(devices, "count", lambda kind: 2 * (kind == "cuda"))
    monkeypatch.setattr(devices, "current", lambda kind: 1)
    monkeypatch.setattr(devices, "named", lambda name: state.asked.append(name) or tensors.CPU)
    monkeypatch.setattr(devices, "wait_for_current_stream", state.waited_for.append)
    yield state
    state.calls_until_failure = -1
    assert state.unfinished == 0


no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def training_run(**options):
    model = mlp(width=20_000)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    run = [model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1)]
    train(*run)
    return run


@no_gpu
@pytest.mark.parametrize("option", [None, "fused", "capturable"])
def test_a_cuda_run_opens_on_the_cpu_and_goes_on_training(option):
    run = training_run(fused=option == "fused")
    run[0].home = torch.device("cuda:3")
    run[1].param_groups[0]["capturable"] = option == "capturable"
    with tagged("cuda:3"):
        parcel = sealift.pack(run)
    run[1].param_groups[0]["capturable"] = False
    opened, restored = pickle.loads(pickle.dumps(parcel)).open(), training_run()
    sealift.restore(restored, parcel.frames)
    assert opened[0].home == torch.device("cpu")
    for one in (run, opened, restored):
        train(*one)
    assert_same_state(opened[0], run[0])
    assert_same_state(restored[0], run[0])


@no_gpu
def test_a_cuda_generator_becomes_a_cpu_one_with_its_seed():
    state = torch.tensor([7, 400]).view(torch.uint8)
    saved = Record(Kind.RECORD, "torch.Generator", {"device": "cuda:0", "state": state})
    assert copied(saved).initial_seed() == 7


def test_weights_and_moments_move_but_rng_state_and_step_counters_stay():
    model, optimizer, _ = training_run()
    model.register_buffer("codes", torch.zeros(16, dtype=torch.uint8))
    model.home, model.empty, model.part = torch.device("cpu"), torch.empty(0), model[0].bias[1:]
    sent = [model, optimizer, optimizer.state_dict(), torch.get_rng_state(), torch.Generator()]
    # The meta device stands for one that only torch's own copy reaches.
    model, optimizer, state_dict, rng_state, generator = copied(sent, device="meta")
    assert all(one.is_meta for one in (*model.state_dict().values(), model.empty))
    assert model.part.untyped_storage() is model[0].bias.untyped_storage()
    assert (model.home.type, rng_state.is_cpu, generator.device.type) == ("meta", True, "cpu")
    for state in (optimizer.state[model[0].weight], state_dict["state"][0]):
        assert (state["exp_avg"].is_meta, state["step"].item()) == (True, 2)


def test_a_fused_optimizers_counters_follow_its_parameters():
    model, optimizer, _ = copied(training_run(fused=True), device={"cpu": torch.device("meta")})
    assert optimizer.state[model[0].weight]["step"].is_meta


READERS = [
    lambda data, device: sealift.loads(data, device=device),
    lambda data, device: sealift.deserialize([bytearray(data)], device=device, adopt=True),
    lambda data, device: sealift.load(io.BytesIO(data), device=device),
    lambda data, device: sealift.load_state_dict(io.BytesIO(data), device=device),
    lambda data, device: sealift.Parcel([data]).open(device=device),
    lambda data, device: (sealift.restore(made := {"w": None}, data, device=device), made)[1],
]


@pytest.mark.parametrize("read", READERS)
def test_every_reader_takes_a_device_and_refuses_an_absent_one(read):
    data = sealift.dumps({"w": torch.ones(1 << 16)})
    assert read(data, "meta")["w"].is_meta
    with pytest.raises(sealift.Error, match="'cuda:99' was asked for, but this process has"):
        read(data, 99)
    with pytest.raises(sealift.Error, match="'GPU' is not a device"):
        read(data, "GPU")


@pytest.mark.parametrize(
    ("saved", "device", "expected"),
    [
        ("cuda:0", None, "cuda:0"),
        ("cuda:3", None, "cuda:1"),
        ("xpu:0", None, "cpu"),
        ("cpu", "cuda", "cuda:1"),
        ("cuda:3", {"cuda:3": "cuda:0", "cuda": "cpu"}, "cuda:0"),
        ("cuda:2", {"cuda:3": "cuda:0", "cuda": "cpu"}, "cpu"),
    ],
)
def test_where_a_tensor_goes(cuda, saved, device, expected):
    cuda.device_count = 4
    with tagged(saved):
        data = sealift.dumps([torch.ones(3), torch.empty(0)])
    assert sealift.loads(data, device=device)[0].tolist() == [1, 1, 1]
    assert set(cuda.asked) == {expected}


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
@no_gpu
def test_the_runtime_of_torchs_cuda_build_is_found_and_called(monkeypatch):
    library = devices.CUDA_LIBRARY
    monkeypatch.setattr(devices, "wait_for_current_stream", lambda ordinal: None)
    with tagged("cuda:0"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "CUDA_LIBRARY", library)
        with pytest.raises(sealift.DeviceError, match="selecting cuda:0 failed: .*CUDA error"):
            sealift.dumps(torch.ones(3))


def test_a_meta_model_is_restored_to_the_device_that_is_asked_for(cuda):
    with torch.device("meta"):
        target = mlp()
    sealift.restore(target, sealift.dumps(mlp(1)), device="cuda:0")
    assert set(cuda.asked) == {"cuda:0"}
    assert_same_state(target, mlp(1))


def test_opening_to_the_cpu_asks_nothing_of_cuda(cuda, monkeypatch):
    with tagged("cuda:0"):
        data = sealift.dumps([mlp(), torch.device("cuda")])
    monkeypatch.setattr(devices, "count", pytest.fail)
    cuda.calls = 0
    assert sealift.loads(data, device="cpu")[1] == torch.device("cpu")
    assert cuda.calls == 0


def test_a_run_is_staged_both_ways_by_every_entry_point(cuda, trip):
    run = training_run()
    run[0].column = run[0][0].weight.detach().clone()[:, 1]
    with tagged("cuda:1"):
        loaded = trip(run)
    assert cuda.copies > 40 > cuda.waits
    assert cuda.waited_for == [1, 1]
    assert torch.equal(loaded[0].column, run[0].column)
    for one in (run, loaded):
        train(*one)
    assert_same_state(loaded[0], run[0])


def test_a_cuda_error_is_reported_and_the_old_file_stays(cuda, path):
    sealift.save("old", path)
    cuda.calls_until_failure = 4
    with tagged("cuda:0"), pytest.raises(sealift.DeviceError, match="cuda:0 failed"):
        sealift.save(mlp(), path)
    assert sealift.load(path) == "old"


def test_out_of_memory_leaves_nothing_behind(cuda, monkeypatch):
    made = []

    def allocate(*args, **options):
        if len(made) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        tensor = torch.empty_strided(*args, **options)
        made.append(weakref.ref(tensor))
        return tensor

    monkeypatch.setattr(tensors, "empty_strided", allocate)
    gc.disable()
    try:
        with pytest.raises(sealift.LimitError, match="CUDA out of memory") as caught:
            copied(mlp(), device="cuda")
        assert caught.value.__traceback__
        assert [one() for one in made] == [None] * 3
    finally:
        gc.enable()
