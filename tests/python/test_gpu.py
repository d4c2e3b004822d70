import pytest
import torch
from torch import nn

import sealift
from support import assert_same_state, copied, mlp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def step(model, optimizer):
    weight = next(model.parameters())
    optimizer.zero_grad()
    model(torch.linspace(-1, 1, 24, device=weight.device).reshape(6, 4)).square().sum().backward()
    optimizer.step()


def run_on(device, **options):
    model = mlp(width=200_000).to(device)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    step(model, optimizer)
    return model, optimizer


def test_torchs_own_copy_is_not_used(monkeypatch):
    monkeypatch.setattr("sealift._torch.devices.host_copy", None)
    monkeypatch.setattr("sealift._torch.devices.copy_to", None)
    assert copied(torch.ones(3, device="cuda")).sum() == 3


def test_tensors_return_to_their_device_with_their_views(trip):
    base = torch.randn(3000, 1000, device="cuda")
    sent = [base, base[5:].t(), base.clone()[:, 3], base.bfloat16(), base[:0], torch.ones(2)]
    loaded = trip([*sent, base[:9].to_sparse()])
    torch.testing.assert_close(loaded, [*sent, base[:9].to_sparse()], rtol=0, atol=0)
    assert loaded[1].untyped_storage() is loaded[0].untyped_storage()


def test_an_rnn_keeps_its_packed_weights(trip, recwarn):
    rnn, batch = nn.LSTM(4, 8, 2).cuda(), torch.ones(3, 4, device="cuda")
    assert torch.equal(trip(rnn)(batch)[0], rnn(batch)[0])
    assert not [warning for warning in recwarn if "contiguous" in str(warning.message)]


def test_queued_kernels_are_what_is_saved(trip):
    tensor, stream = torch.zeros(1 << 22, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        assert trip(tensor.fill_(7)).eq(7).all()


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"capturable": True}])
def test_training_goes_on_here_and_on_a_machine_without_a_gpu(options, script, path):
    run = run_on("cuda", **options)
    sealift.save(run, path)
    loaded, restored = sealift.load(path), run_on("cuda")
    sealift.restore(restored, path)
    for one in (run, loaded, restored):
        step(*one)
    assert_same_state(loaded[0], run[0])
    assert_same_state(restored[0], run[0])
    code = """
        import torch
        model, optimizer = sealift.load(PATH, device=DEVICE)
        before = model[0].weight.clone()
        print(torch.cuda.is_initialized())
        model(torch.randn(6, 4)).square().sum().backward()
        optimizer.step()
        print(before.device, torch.equal(before, model[0].weight))
    """
    for device, env in (("None", {"CUDA_VISIBLE_DEVICES": ""}), ("'cpu'", {})):
        assert script(code.replace("DEVICE", device), env=env).split() == ["False", "cpu", "False"]


@pytest.mark.parametrize("options", [{}, {"fused": True}])
def test_a_cpu_checkpoint_trains_on_the_gpu(options):
    sent = [*run_on("cpu", **options), torch.get_rng_state(), torch.cuda.get_rng_state()]
    model, optimizer, cpu_state, cuda_state = copied(sent, device="cuda")
    torch.set_rng_state(cpu_state)
    torch.cuda.set_rng_state(cuda_state)
    step(model, optimizer)
    assert optimizer.state[model[0].weight]["exp_avg"].is_cuda


def test_a_generator_goes_on():
    generator = torch.Generator("cuda").manual_seed(3)
    draws = [torch.rand(2, device="cuda", generator=one) for one in (copied(generator), generator)]
    assert torch.equal(*draws)


def test_out_of_memory_leaves_nothing_behind():
    data = sealift.dumps([torch.zeros(1 << 24) for _ in range(4)])
    torch.cuda.empty_cache()
    before, total = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (1 << 27)) / total)
    try:
        with pytest.raises(sealift.LimitError, match="out of memory"):
            sealift.loads(data, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_allocated() == before
