"""Messages that no honest writer makes, but whose checksums hold."""

import ctypes
import os
import struct
import traceback

import sealift
from sealift import _core


class Call:
    def __init__(self, *reduce):
        self.reduce = reduce

    def __reduce__(self):
        return self.reduce


MANIFEST = 80


def _hash(data, start, size):
    return _core.hash(ctypes.addressof(ctypes.c_char.from_buffer(data, start)), size)


class Forgery:
    """A small message to edit. Its buffers have no hashes, so they may be edited too."""

    TABLES = ("tags", "words", "nodes", "types", "fields", "tensors", "dims", "buffers")

    def __init__(self, value):
        self.data = bytearray(sealift.dumps(value, checksum=False))
        (self.size,) = struct.unpack_from("<Q", self.data, 16)
        self.index = self.data.rindex(self.data[64:MANIFEST])

    def table(self, name):
        """Where its rows start, and how many there are."""
        slot = MANIFEST + 36 + 4 * self.TABLES.index(name)
        vector = slot + struct.unpack_from("<I", self.data, slot)[0]
        return vector + 4, struct.unpack_from("<I", self.data, vector)[0]

    def sealed(self):
        data = self.data.copy()
        for place in (64, self.index):
            struct.pack_into("<Q", data, place, _hash(data, MANIFEST, self.size))
        end = len(data) - 8
        struct.pack_into("<Q", data, end, _hash(data, self.index, end - self.index))
        return bytes(data)


def in_child(work):
    """The exit code of a forked process that does the work: 0, 1 if it raises, or a signal's."""
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
