import torch
from torch import nn

import sealift


def copied(value, **options):
    return sealift.loads(sealift.dumps(value), **options)


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.view(-1).view(torch.uint8) if plain.is_contiguous() else bits(plain.contiguous())


def assert_same_tensor(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert torch.equal(bits(actual), bits(expected))


def assert_same_state(actual, expected):
    actual, expected = actual.state_dict(), expected.state_dict()
    assert list(actual) == list(expected)
    for name in expected:
        assert_same_tensor(actual[name], expected[name])


def mlp(seed=0, width=8):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2))


def train(model, optimizer, scheduler=None, steps=2):
    batch = torch.linspace(-1, 1, 24).reshape(6, 4).to(next(model.parameters()).dtype)

    def loss():
        optimizer.zero_grad()
        value = model(batch).square().sum()
        value.backward()
        return value

    for _ in range(steps):
        optimizer.step(loss)
        if scheduler:
            scheduler.step()
