#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <sealift/registry/archive.hpp>
#include <sealift/sealift.hpp>
#include <sstream>
#include <thread>

namespace fs = std::filesystem;
using sealift::ErrorKind;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class TempFolder {
 public:
  TempFolder() {
    std::string pattern = fs::temp_directory_path() / "sealift-test-XXXXXX";
    path_ = ::mkdtemp(pattern.data());
  }
  ~TempFolder() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }

  std::vector<std::string> names() const {
    std::vector<std::string> found;
    for (const auto& entry : fs::directory_iterator(path_))
      found.push_back(entry.path().filename());
    std::ranges::sort(found);
    return found;
  }

 private:
  fs::path path_;
};

inline std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

inline void write_file(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

/// The message of the Error that `action` throws, which must be of that kind.
inline std::string error_of(ErrorKind kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const sealift::Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

#define ERROR_OF(kind, ...) error_of(ErrorKind::kind, [&] { static_cast<void>(__VA_ARGS__); })

template <class T>
std::string bytes_of(const T& value, const sealift::WriteOptions& options = {}) {
  const sealift::Bytes bytes = sealift::to_bytes(value, options);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class To, class From>
To convert(const From& value, const sealift::ReadOptions& options = {}) {
  return sealift::deserialize<To>(bytes_of(value, {.registry = options.registry}), options);
}

template <class T>
T round_trip(const T& value) {
  return convert<T>(value);
}

inline std::vector<sealift::Bytes> copy_frames(const sealift::Message& message) {
  std::vector<sealift::Bytes> frames;
  for (const auto frame : message.frames())
    std::ranges::copy(frame, frames.emplace_back(frame.size()).data());
  return frames;
}

/// Runs `write` on another thread while `read` takes the other end of a pipe.
inline void through_pipe(const std::function<void(sealift::Descriptor)>& write,
                         const std::function<void(sealift::Descriptor)>& read) {
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  std::thread writer([&] {
    EXPECT_NO_THROW(write({ends[1]}));
    ::close(ends[1]);
  });
  EXPECT_NO_THROW(read({ends[0]}));
  ::close(ends[0]);
  writer.join();
}

/// Calls `check` on what arrives by each pair of entry points, with and without a codec.
template <class T>
void by_every_route(const T& value, const std::function<void(const T&)>& check) {
  const TempFolder folder;
  for (const char* codec : {"none", "zstd", "float"}) {
    SCOPED_TRACE(codec);
    const sealift::WriteOptions options{.codec = codec};
    const sealift::Message message = sealift::serialize(value, options);
    check(sealift::deserialize<T>(message));
    check(sealift::deserialize<T>(copy_frames(message)));
    check(sealift::deserialize<T>(sealift::to_bytes(value, options)));
    sealift::save(value, folder / "value.slift", options);
    check(sealift::load<T>(folder / "value.slift"));
    check(sealift::load<T>(folder / "value.slift", {.mmap = true}));
    through_pipe([&](auto to) { sealift::serialize(value, to, options); },
                 [&](auto from) { check(sealift::deserialize<T>(from)); });
  }
}

/// The exit status of a forked process that runs `body`: 0 if it returns true.
inline int in_child(const std::function<bool()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      ::_exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      ::_exit(2);
    }
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

/// A field of /proc/self/status in bytes, such as "VmRSS". 0 where there is no such file.
inline std::size_t memory_use(const std::string& field) {
  const std::string status = read_file("/proc/self/status");
  const std::size_t at = status.find(field + ":");
  return at == std::string::npos ? 0 : 1024 * std::stoul(status.substr(at + field.size() + 1));
}

/// How far resident memory rises above its present level while `action` runs.
inline std::size_t peak_growth(const std::function<void()>& action) {
  write_file("/proc/self/clear_refs", "5");
  const std::size_t before = memory_use("VmRSS");
  action();
  return memory_use("VmHWM") - before;
}

#if !defined(__linux__) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_memory_measurable = false;
#else
inline constexpr bool is_memory_measurable = true;
#endif

#define SKIP_UNLESS_MEMORY_IS_MEASURABLE() \
  if (!is_memory_measurable) GTEST_SKIP() << "needs Linux, and no sanitizer"

/// A vector of bytes from a seeded generator, each below `spread`.
inline sealift::HostTensor noise(std::int64_t size, unsigned seed = 1, unsigned spread = 256) {
  const auto bytes = std::make_shared<sealift::Bytes>(static_cast<std::size_t>(size));
  std::minstd_rand random(seed);
  for (std::byte& byte : *bytes) byte = static_cast<std::byte>((random() >> 8) % spread);
  return {"uint8", 1, {size}, {1}, {bytes, bytes->data()}, 0};
}

inline std::string_view contents(const sealift::HostTensor& vector) {
  return {reinterpret_cast<const char*>(vector.data()),
          static_cast<std::size_t>(vector.shape.at(0))};
}
