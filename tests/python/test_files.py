"""Files, buffers, threads and signals."""

import concurrent.futures
import errno
import gzip
import io
import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest
import torch

import sealift
from support import copied

LARGE = 1 << 18


def aligned_copy(frames):
    data = b"".join(frames)
    memory = torch.empty(len(data), dtype=torch.uint8).numpy()
    memory[:] = np.frombuffer(data, "u1")
    return memory


def test_plain_use_imports_neither_torch_nor_numpy(script):
    code = """
        import sys
        print(sealift.loads(sealift.dumps([range(1)])), {"torch", "numpy"} & set(sys.modules))
    """
    assert script(code) == "[range(0, 1)] set()"


def test_frames_joined_are_the_bytes_and_the_file(path):
    value = {"a": torch.randn(LARGE), "b": [torch.ones(2)] * 3}
    sealift.save(value, path)
    assert b"".join(sealift.serialize(value)) == sealift.dumps(value) == path.read_bytes()


def test_frames_borrow_and_a_change_is_noticed():
    tensor = torch.zeros(LARGE)
    frames = sealift.serialize({"w": tensor, "many": [torch.ones(3) for _ in range(5000)]})
    assert len(frames) <= 5
    assert all(frame.readonly for frame in frames)
    tensor[5] = 1
    del tensor
    with pytest.raises(sealift.DamagedError, match="tensor 'w' is damaged"):
        sealift.deserialize(frames)
    assert sealift.deserialize(frames, verify=False)["w"][5] == 1


@pytest.mark.parametrize("adopt", [False, True])
def test_read_only_or_misaligned_frames_give_writable_independent_results(adopt):
    data = sealift.dumps(torch.zeros(LARGE))
    for frames in ([data], [aligned_copy([b"x", data])[1:]]):
        one, two = (sealift.deserialize(frames, adopt=adopt) for _ in range(2))
        one += 1
        assert two.sum() == 0


def test_adopting_takes_over_writable_aligned_frames():
    memory = aligned_copy(sealift.serialize(torch.ones(LARGE)))
    assert not np.shares_memory(sealift.loads(memory).numpy(), memory)
    assert np.shares_memory(sealift.loads(memory, adopt=True).numpy(), memory)


def test_a_mapped_model_can_be_saved_over_its_own_file(path):
    sealift.save(torch.ones(LARGE), path)
    mapped = sealift.load(path, mmap=True)
    mapped[0] = 2
    assert sealift.load(path)[0] == 1
    sealift.save([mapped, mapped * 2], path)
    assert [one.sum() for one in (mapped, *sealift.load(path))] == [LARGE + 1] * 2 + [2 * LARGE + 2]


def test_messages_follow_each_other_in_any_binary_file(path):
    with gzip.open(path, "wb") as file:
        sealift.save("first", file)
        sealift.save(torch.ones(LARGE), file)
    with gzip.open(path) as file:
        assert (sealift.load(file), sealift.load(file).sum()) == ("first", LARGE)
        with pytest.raises(EOFError):
            sealift.load(file)


def test_a_file_like_object_needs_only_read_or_write():
    class Trickle:
        def __init__(self):
            self.parts = []

        def write(self, data):
            self.parts.append(data)

        def read(self, size):
            return stream.read(min(size, 7))

    file = Trickle()
    sealift.save([1, "a"], file)
    stream = io.BytesIO(b"".join(file.parts))
    assert sealift.load(file) == [1, "a"]


def test_io_errors_are_os_errors_that_survive_pickle(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot load '.*absent'") as caught:
        sealift.load(tmp_path / "absent")
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, sealift.Error)
    assert (type(again), again.errno, str(again)) == (
        type(caught.value),
        errno.ENOENT,
        str(caught.value),
    )
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(sealift.Error) as caught:
        sealift.save(1, full)
    assert caught.value.errno == errno.ENOSPC


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda path: sealift.save(path, torch.ones(1)), "the object comes first"),
        (lambda path: sealift.save(1, io.StringIO()), "text mode"),
        (lambda path: sealift.save(1, f"{path}\0x"), "null character"),
        (lambda path: sealift.save(1, path, codec="lz9"), "lz9"),
        (lambda path: sealift.save(1, path, codec=None), "codec must be a name"),
        (lambda path: sealift.load(sealift.dumps(1)), "sealift.loads reads bytes"),
        (lambda path: sealift.loads(path), "sealift.load reads a path"),
        (lambda path: sealift.loads(5), "expected bytes or frames"),
        (lambda path: sealift.loads(sealift.dumps(bytes(LARGE)), max_bytes=999), "max_bytes"),
        (lambda path: sealift.load(io.BytesIO(), mmap=True), "needs a path"),
        (lambda path: sealift.restore(5, sealift.dumps(1)), "must be a model or a container"),
    ],
)
def test_a_wrong_argument_is_explained(call, hint, path):
    with pytest.raises(sealift.Error, match=hint):
        call(path)
    assert not path.exists()


def test_a_torch_file_is_named_as_one(path):
    torch.save(torch.ones(1), path)
    with pytest.raises(sealift.DamagedError, match="torch"):
        sealift.load(path)


def test_a_failed_save_leaves_the_old_file(path):
    sealift.save("old", path)
    with pytest.raises(sealift.Error):
        sealift.save([torch.ones(LARGE), threading.Lock()], path)
    assert (sealift.load(path), os.listdir(path.parent)) == ("old", [path.name])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_parcel_has_the_weights_at_the_time_of_pack(protocol):
    weights = torch.zeros(LARGE)
    parcel = sealift.pack((weights, lambda: 3))
    weights += 1
    received = pickle.loads(pickle.dumps(parcel, protocol))
    for _ in range(2):
        opened, function = received.open()
        assert (opened.add_(1).sum(), function()) == (LARGE, 3)


def test_a_parcel_goes_out_of_band_and_can_be_adopted_once():
    buffers = []
    data = pickle.dumps(
        sealift.pack(torch.ones(LARGE), copy=False), 5, buffer_callback=buffers.append
    )
    assert len(data) < 200
    parcel = sealift.Parcel([memory := aligned_copy(buffers)])
    assert np.shares_memory(parcel.open(adopt=True).numpy(), memory)
    assert pickle.loads(data, buffers=buffers).open().sum() == LARGE
    with pytest.raises(sealift.Error, match="gave its memory"):
        parcel.open()


def test_many_tensors_need_few_descriptors(script):
    code = """
        import resource, torch
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        sealift.save([torch.full((20_000,), i, dtype=torch.int32) for i in range(5000)], PATH)
        print(sum(one[-1].item() for one in sealift.load(PATH, mmap=True)))
    """
    assert script(code) == str(sum(range(5000)))


def checksum_after_trip(seed):
    return copied({"a": np.full(1 << 21, seed), "f": lambda: seed}, trusted=True)["a"].sum()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_children_get_the_same_results():
    expected = [seed << 21 for seed in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        running = threads.map(checksum_after_trip, range(8))
        with multiprocessing.get_context("fork").Pool(2) as children:
            assert children.map_async(checksum_after_trip, range(8)).get(60) == expected
        assert list(running) == expected


BULK = """
    import os, signal, sys, threading, time, numpy
    noise = numpy.random.default_rng(0).integers(0, 9, 1 << 28, dtype="u1")
    def is_writing():
        folder = os.path.dirname(PATH)
        links = (os.path.realpath(f"/proc/self/fd/{one}") for one in os.listdir("/proc/self/fd"))
        return any(link.startswith(folder + "/") for link in links)
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_other_threads_run_during_a_save_and_ctrl_c_leaves_the_old_file(script):
    code = """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    def interrupt():
        while not is_writing():  # Which only a thread that runs during the save can see.
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    sealift.save("old", PATH)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        sealift.save(noise, PATH, codec="zstd")
    except KeyboardInterrupt:
        print(sealift.load(PATH), sorted(os.listdir(os.path.dirname(PATH))))
    """
    assert script(BULK + code) == "old ['saved.slift', 'sender']"
