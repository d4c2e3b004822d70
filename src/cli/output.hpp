#pragma once

#include <optional>
#include <sealift/io/atomic_file.hpp>

#include "print.hpp"

namespace sealift::cli {

/// A file that commit() replaces, or standard output for "-". Its errors start with its name.
class Output final : public Sink {
 public:
  explicit Output(const std::string& path) : name_(path == "-" ? "standard output" : path) {
    attempt([&] {
      if (path == "-" ? ::isatty(STDOUT_FILENO) == 1 : names_a_terminal(path.c_str()))
        fail(ErrorKind::invalid, {"it is a terminal; name a file, or use a pipe"});
      if (path != "-") sink_ = &file_.emplace(path.c_str());
    });
  }

  void expect(u64 size) override { sink_->expect(size); }
  void write(ByteSpan bytes) override {
    attempt([&] { sink_->write(bytes); });
  }

  void commit() {
    if (file_) attempt([&] { file_->commit(); });
  }

 private:
  static bool names_a_terminal(const char* path) {
    system::Status status{};
    if (!system::find(path, status) || !S_ISCHR(status.st_mode)) return false;
    const system::OwnedFd device(system::open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK));
    return ::isatty(device.get()) == 1;
  }

  void attempt(FunctionRef<void()> step) const {
    try {
      step();
    } catch (...) {
      rethrow_as_error({name_, ": "});
    }
  }

  std::string name_;
  DescriptorSink standard_output_{STDOUT_FILENO};
  std::optional<AtomicFile> file_;
  Sink* sink_ = &standard_output_;
};

}  // namespace sealift::cli
