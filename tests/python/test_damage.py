"""Every flipped bit and truncation of a small message, through every reader."""

import io
import os
import pickle

import numpy as np
import pytest
import torch

import sealift

CODECS = ["none", "zstd", "float"]


def state(seed, size=40):
    """Floats with two random bits each, which every codec shrinks."""
    draws = torch.randint(4, (size,), generator=torch.Generator().manual_seed(seed))
    return {"w": 4.0**draws, "a": torch.full((3,), seed, dtype=torch.int8), "step": seed}


class Readers:
    def __init__(self, path, size):
        self.path = path
        self.file = path.open("wb", buffering=0)
        self.size = size
        self.target = state(2, size)
        self.untouched = state(2, size)
        self.all = {
            "loads": sealift.loads,
            "adopting loads": lambda data: sealift.loads(bytearray(data), adopt=True),
            "deserialize": lambda data: sealift.deserialize([data[:7], data[7:99], data[99:]]),
            "path": lambda _: sealift.load(path),
            "mmap": lambda _: sealift.load(path, mmap=True),
            "file object": lambda data: sealift.load(io.BytesIO(data)),
            "load_state_dict": lambda _: sealift.load_state_dict(path),
            "parcel": lambda data: pickle.loads(pickle.dumps(sealift.Parcel([data]))).open(),
            "restore from a path": lambda _: self.restore(path),
            "restore from a file object": lambda data: self.restore(io.BytesIO(data)),
        }

    def restore(self, source):
        sealift.restore(self.target, source)
        restored, self.target = self.target, state(2, self.size)
        return restored

    def offer(self, data):
        os.pwrite(self.file.fileno(), data, 0)
        self.file.truncate(len(data))

    def accepting(self, data):
        """The names of the readers that do not refuse `data` as damaged."""
        self.offer(data)
        refusal = sealift.DamagedError if data else (sealift.DamagedError, EOFError)
        names = []
        for name, read in self.all.items():
            try:
                read(data)
            except refusal:
                continue
            names.append(name)
        return names

    def check(self, codec, places):
        saved = state(1, self.size)
        data = sealift.dumps(saved, codec=codec)
        assert (saved["w"].numpy().tobytes() in data) == (codec == "none")
        self.offer(data)
        for name, read in self.all.items():
            assert torch.equal(read(data)["w"], saved["w"]), name
        for at in places(len(data)):
            assert self.accepting(data[:at]) == [], f"cut at byte {at}"
            for bit in range(8):
                flipped = data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
                assert self.accepting(flipped) == [], f"bit {bit} of byte {at}"
        assert torch.equal(self.target["w"], self.untouched["w"])
        assert (self.target["a"].tolist(), self.target["step"]) == ([2, 2, 2], 2)


@pytest.mark.parametrize("codec", CODECS)
def test_every_flipped_bit_and_truncation_is_refused_by_every_reader(codec, tmp_path):
    readers = Readers(tmp_path / "message", 40)
    with readers.file:
        readers.check(codec, range)


@pytest.mark.parametrize("codec", CODECS)
def test_damage_is_found_in_a_tensor_that_is_large_enough_to_be_adopted_or_mapped(codec, tmp_path):
    readers = Readers(tmp_path / "message", 16385)
    with readers.file:
        readers.check(codec, lambda size: [*range(0, size, 4099), *range(size - 200, size, 9)])


def test_only_load_state_dict_passes_over_damage_outside_the_tensors(tmp_path):
    readers = Readers(tmp_path / "message", 40)
    saved = state(1) | {"array": np.full(8, ord("x"), np.uint8)}
    readers.target["array"] = np.zeros(8, np.uint8)
    with readers.file:
        damaged = sealift.dumps(saved).replace(b"xxxxxxxx", b"xxxxxxxy")
        assert readers.accepting(damaged) == ["load_state_dict"]
    assert torch.equal(sealift.load_state_dict(readers.path)["w"], saved["w"])
