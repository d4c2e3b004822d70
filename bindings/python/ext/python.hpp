// What the engine needs in order to live inside CPython.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>
#include <optional>
#include <sealift/base/memory.hpp>
#include <sealift/graph/graph.hpp>
#include <thread>

namespace sealift::python {

namespace nb = nanobind;
using namespace sealift::core;  // NOLINT(google-build-using-namespace)

/// Containers may nest this deep. An object takes two levels, and a module three.
inline constexpr u32 max_nesting = 3000;

/// The children of an object or code node. Those after `content` are pickle's reduce tuple, except
/// that `type` stands in for a call of its `__new__`.
enum Slot : u8 { content, type, call, args, state, items, entries, setter, slot_count };

/// The limit above fits the usual stack of 8 MB, but a thread may have been given less.
inline void check_stack(std::size_t depth) {
  if (depth % 32 == 31 && system::stack_left() < (std::size_t{128} << 10)) {
    fail(ErrorKind::limit, {"containers and objects nest too deeply for this thread's stack"});
  }
}

/// Takes a new reference from the C API, or throws the error that it set.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

inline void check(int status) {
  if (status < 0) throw nb::python_error();
}

inline std::string_view view(nb::handle string) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (!data) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

/// For names and messages, which need not be valid UTF-8.
inline nb::object lenient_string(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

/// An interned name that lives as long as the process.
#define SEALIFT_NAME(name)                                              \
  [] {                                                                  \
    static PyObject* const interned = PyUnicode_InternFromString(name); \
    return interned;                                                    \
  }()

inline nb::object attribute(nb::handle object, PyObject* name) {
  return checked(PyObject_GetAttr(object.ptr(), name));
}

inline nb::object call_method(nb::handle object, PyObject* name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name));
}

inline u64 to_u64(nb::handle number) {
  const u64 value = PyLong_AsUnsignedLongLong(number.ptr());
  if (value == ~u64{0} && PyErr_Occurred()) throw nb::python_error();
  return value;
}

/// Keeps `object` alive for the engine, which may let go on any thread.
inline std::shared_ptr<const void> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            const nb::gil_scoped_acquire lock;
            Py_DECREF(held);
          }};
}

/// The bytes of a memoryview, which pins them.
inline MutableByteSpan bytes_in(nb::handle memory) {
  const Py_buffer* buffer = PyMemoryView_GET_BUFFER(memory.ptr());
  if (PyBuffer_IsContiguous(buffer, 'A') == 0)
    fail(ErrorKind::invalid, {"a buffer must be contiguous"});
  return {static_cast<std::byte*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
}

/// A hint for codecs, which need only the width and whether it is a float. Empty for plain bytes.
inline std::string dtype_in(nb::handle memory) {
  const Py_buffer* buffer = PyMemoryView_GET_BUFFER(memory.ptr());
  const std::string_view format = buffer->format;
  if (format.empty() || format == "B") return {};
  const char* kind = format.front() == 'Z'                                   ? "complex"
                     : format.find_first_of("efd") != std::string_view::npos ? "float"
                                                                             : "int";
  return kind + std::to_string(8 * buffer->itemsize);
}

/// The engine's memory, lent to Python through the buffer protocol.
struct Memory {
  ByteSpan bytes;
  std::shared_ptr<const void> owner;
  bool writable;

  static int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
    const Memory& memory = *nb::inst_ptr<Memory>(self);
    return PyBuffer_FillInfo(buffer, self, const_cast<std::byte*>(memory.bytes.data()),
                             static_cast<Py_ssize_t>(memory.bytes.size()), memory.writable ? 0 : 1,
                             flags);
  }

  nb::object view() && {
    return checked(PyMemoryView_FromObject(nb::cast(std::move(*this)).ptr()));
  }
};

/// Lets other Python threads run, and Ctrl-C stop the engine. Small jobs keep the lock, since
/// getting it back can take longer than they do.
class BulkWork : Pinned {
 public:
  explicit BulkWork(bool large = true) : outer_(std::exchange(system::check_interruption, &poll)) {
    if (large) unlocked_ = PyEval_SaveThread();
    last_poll() = Clock::now();
  }
  ~BulkWork() {
    system::check_interruption = outer_;
    if (unlocked_) or_wait_for_exit([&] { PyEval_RestoreThread(unlocked_); });
  }

  static bool is_large(u64 bytes) { return bytes >= (u64{1} << 20); }

 private:
  using Clock = std::chrono::steady_clock;

  static Clock::time_point& last_poll() {
    thread_local Clock::time_point time;
    return time;
  }

  /// Once Python is shutting down, it ends a daemon thread that wants the lock by unwinding its
  /// stack, which would abort the process. Python 3.14 has such a thread wait, as this does.
  static void or_wait_for_exit(FunctionRef<void()> take_lock) {
    try {
      take_lock();
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  static void poll() {
    if (Clock::now() - last_poll() < std::chrono::milliseconds(30)) return;
    PyGILState_STATE before{};
    or_wait_for_exit([&] { before = PyGILState_Ensure(); });
    last_poll() = Clock::now();
    std::optional<nb::python_error> failure;
    if (PyErr_CheckSignals() != 0) failure.emplace();
    PyGILState_Release(before);
    if (failure) throw *std::move(failure);
  }

  void (*outer_)();
  PyThreadState* unlocked_ = nullptr;
};

/// Building many containers would set off collections that can free nothing.
class NoCollection : Pinned {
 public:
  ~NoCollection() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  bool was_enabled_ = PyGC_Disable() != 0;
};

}  // namespace sealift::python
