// Python's binary files as sinks and sources.
#pragma once

#include <sealift/io/sink.hpp>
#include <sealift/io/source.hpp>

#include "python.hpp"

namespace sealift::python {

/// Calls `method` on a view of our memory, which is revoked afterwards. Returns the count it gives.
inline std::size_t transfer(nb::handle method, ByteSpan bytes, int access) {
  const nb::gil_scoped_acquire lock;
  const nb::object memory =
      checked(PyMemoryView_FromMemory(reinterpret_cast<char*>(const_cast<std::byte*>(bytes.data())),
                                      static_cast<Py_ssize_t>(bytes.size()), access));
  nb::object count;
  try {
    count = method(memory);
  } catch (const nb::python_error&) {
    memory.attr("release")();  // The traceback holds the view.
    throw;
  }
  memory.attr("release")();
  const u64 done = to_u64(count);
  if (done > bytes.size())
    fail(ErrorKind::io, {"the file reports more bytes than it was given"}, EIO);
  return done;
}

class FileObjectSink final : public Sink {
 public:
  explicit FileObjectSink(nb::handle write) : write_(write) {}

  void write(ByteSpan bytes) override {
    while (!bytes.empty()) {
      const std::size_t done = transfer(write_, bytes, PyBUF_READ);
      if (done == 0) fail(ErrorKind::io, {"the file takes no more bytes"}, EIO);
      bytes = bytes.subspan(done);
    }
  }

 private:
  nb::handle write_;
};

class FileObjectSource final : public Source {
 public:
  explicit FileObjectSource(nb::object read_into)
      : Source(Source::stream), read_into_(std::move(read_into)) {}

  std::size_t read(u64 /*offset*/, MutableByteSpan out) override {
    std::size_t done = 0;
    for (std::size_t got = 1; got != 0 && done < out.size(); done += got) {
      got = transfer(read_into_, out.subspan(done), PyBUF_WRITE);
    }
    return done;
  }

 private:
  nb::object read_into_;
};

}  // namespace sealift::python
