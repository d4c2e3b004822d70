import io
import struct

import numpy as np
import pytest
import torch

import sealift

DTYPES = {one for one in vars(torch).values() if isinstance(one, torch.dtype)} - {
    torch.qint8,
    torch.quint8,
    torch.qint32,
    torch.quint4x2,
    torch.quint2x4,
}


def weights(*shape):
    return 0.02 * torch.randn(*shape, generator=torch.manual_seed(0))


def noise(size, seed=0):
    return torch.randint(256, (size,), dtype=torch.uint8, generator=torch.manual_seed(seed))


def raw(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


def size(value, codec="float"):
    return len(sealift.dumps(value, codec=codec))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_dtype_is_bit_exact(tmp_path):
    skewed = noise(600_000, 1) & noise(600_000, 2)
    skewed[:16] = 255  # A NaN with a payload.
    sent = [skewed[:count].clone().view(dtype) for dtype in DTYPES for count in (48, 600_000)]
    sealift.save(sent, tmp_path / "a.slift", codec="float")
    for loaded, one in zip(sealift.load(tmp_path / "a.slift"), sent, strict=True):
        assert (loaded.dtype, raw(loaded)) == (one.dtype, raw(one))


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda w: w, 0.832),
        (lambda w: w.bfloat16(), 0.664),
        (lambda w: w.half(), 0.85),
        (lambda w: w.double(), 0.42),
        (lambda w: (w * 4000).to(torch.float8_e4m3fn), 0.83),
        (lambda w: w.half().float(), 0.43),
        (lambda w: w * (w.abs() > 0.033), 0.13),
        (lambda w: (w * w[:, :1]) ** 2, 0.835),
        (lambda w: (w * 100).round() / 100, 0.3),
        (lambda w: (w / w[:, :1] * 2).round().clamp(-7, 7) * w[:, :1], 0.3),
        (lambda w: w.repeat_interleave(2, 0).bfloat16(), 0.36),
        (lambda w: w.view(-1, 64).repeat(1, 2), 0.46),
        (lambda w: w[:256].view(4, -1).repeat_interleave(2, 0).bfloat16(), 0.36),
        (torch.zeros_like, 0.001),
        (lambda w: torch.ones_like(w).tril(), 0.002),
        (lambda w: torch.arange(w.numel()), 0.01),
    ],
)
def test_tensors_shrink_at_least_as_far_as_with_zstd(make, share):
    tensor = make(weights(500, 1024))
    message = sealift.dumps(tensor, codec="float")
    assert raw(sealift.loads(message)) == raw(tensor)
    assert len(message) < min(share * tensor.nbytes, size(tensor, "zstd") + 500)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "int32"])
def test_an_array_shrinks_as_a_tensor_does(dtype):
    array = (weights(500, 1024) * 1000).numpy().astype(dtype)
    assert np.array_equal(sealift.loads(sealift.dumps(array, codec="float")), array)
    assert size(array) < size(torch.from_numpy(array)) + 1000 < size(array, "zstd")


def test_data_without_a_dtype_shrinks_as_with_zstd():
    value = {"log": "step done\n" * 20_000, "names": [f"layer.{i}.weight" for i in range(5000)]}
    assert sealift.loads(sealift.dumps(value, codec="float")) == value
    assert size(value) < 1.01 * size(value, "zstd")


@pytest.mark.parametrize(("count", "each"), [(1, 3_000_000), (100, 16_384), (2000, 512), (2000, 4)])
def test_noise_grows_by_less_than_a_thousandth(count, each):
    tensors = [noise(each, seed).view(torch.float32) for seed in range(count)]
    assert size(tensors) < 1.001 * size(tensors, "none")


def test_damage_is_refused_even_without_checksums():
    message = bytearray(sealift.dumps(weights(5000), codec="float", checksum=False))
    message[message.index(last_chunk(message))] = 0xFF
    with pytest.raises(sealift.Error, match="is damaged: its planes have an unknown layout"):
        sealift.loads(message)


def last_chunk(message):
    (stored,) = struct.unpack_from("<Q", message, len(message) - 16)
    end = len(message) - 2 * 16 - 8
    return bytes(message[end - stored : end])


class SecondReader:
    """Follows docs/format.md, except for zstd frames."""

    def __init__(self, stored):
        self.file = io.BytesIO(stored)
        self.tags = set()

    def take(self, count):
        return np.frombuffer(self.file.read(count), np.uint8)

    def bitmap(self, n, read):
        return np.unpackbits(read(-(-n // 8)), count=n, bitorder="little").astype(bool)

    def plane(self, n):
        if n == 0:
            return self.take(0)
        (tag,) = self.file.read(1)
        self.tags.add(tag)
        if tag < 8:
            table = self.take(2**tag)
            return table[
                sum((self.bitmap(n, self.take) << j for j in range(tag)), np.zeros(n, int))
            ]
        if tag == 8:
            return self.take(n)
        if tag == 12:
            return self.plane(-(-n // 128)).repeat(128)[:n] + self.plane(n)
        ones = self.bitmap(n, {9: self.take, 10: self.plane}[tag])
        merged = np.empty(n, np.uint8)
        merged[~ones] = self.plane(n - ones.sum())
        merged[ones] = self.plane(ones.sum())
        return merged

    def chunk(self, size):
        (layout,) = self.file.read(1)
        width, rotation = 1 << (layout & 3), layout >> 2 & 7
        elements = np.empty((size // width, width), np.uint8)
        left = np.arange(size // width)
        for _ in range(layout >> 5):
            elements[left] = self.take(width)
            left = left[self.bitmap(len(left), self.plane)]
        for byte in reversed(range(width)):
            elements[left, byte] = self.plane(len(left))
        if rotation:
            top = elements.view("<u2")[:, -1]
            top[:] = top >> rotation | top << 16 - rotation
        return elements.tobytes() + self.file.read()


def test_a_reader_written_from_the_specification_agrees():
    w = weights(61, 1021)
    tags = set()
    for tensor in w, w.half(), w.double(), (w * w[:, :1]) ** 2, w.bfloat16() * (w.abs() > 0.02):
        reader = SecondReader(last_chunk(sealift.dumps(tensor, codec="float")))
        assert reader.chunk(tensor.nbytes) == raw(tensor)
        tags |= reader.tags
    assert tags >= {0, 1, 2, 3, 8, 9, 10, 12}
