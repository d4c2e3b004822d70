#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <io/injector.hpp>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

namespace injector {
namespace {

struct Run {
  Fault fault;
  bool has_unnamed_files;
  std::vector<std::string> calls;
};

std::mutex mutex;
std::optional<Run> current;

/// Notes a call, and returns its error number, short_count or 0.
int enter(const std::string& name) {
  const std::scoped_lock lock(mutex);
  if (!current) return 0;
  auto& [fault, has_unnamed_files, calls] = *current;
  // Turns an endless retry into a failure that names the call.
  if (calls.size() == 10'000) throw std::logic_error("the calls never end: " + name);
  calls.push_back(name);
  const bool is_later = calls.size() - 1 > fault.call;
  if (calls.size() - 1 == fault.call || (is_later && fault.span == Span::all_later_calls) ||
      (is_later && fault.span == Span::that_function && name == calls[fault.call])) {
    if (fault.error_number != short_count || name != "open unnamed") return fault.error_number;
  }
  return name == "open unnamed" && !has_unnamed_files ? EOPNOTSUPP : 0;
}

bool fails(int outcome) {
  if (outcome > 0) errno = outcome;
  return outcome > 0;
}

std::size_t share(int outcome, std::size_t size) {
  return outcome == short_count ? size - size / 3 : size;
}

}  // namespace

std::vector<std::string> run(Fault fault, bool has_unnamed_files,
                             const std::function<void()>& action) {
  const auto replace = [](std::optional<Run> next) {
    const std::scoped_lock lock(mutex);
    return std::exchange(current, std::move(next));
  };
  replace(Run{fault, has_unnamed_files, {}});
  try {
    action();
  } catch (...) {
    replace({});
    throw;
  }
  return replace({})->calls;
}

// tests/io/CMakeLists.txt wraps each name that follows one of these macros.
#define WRAP(name, Result, parameters)        \
  extern "C" Result __real_##name parameters; \
  extern "C" Result __wrap_##name parameters
#define WRAP_PLAIN(name, Result, parameters, arguments)        \
  WRAP(name, Result, parameters) {                             \
    return fails(enter(#name)) ? -1 : __real_##name arguments; \
  }

// clang-format off
WRAP_PLAIN(access, int, (const char* a, int b), (a, b))
WRAP_PLAIN(faccessat, int, (int a, const char* b, int c, int d), (a, b, c, d))
WRAP_PLAIN(fallocate, int, (int a, int b, off_t c, off_t d), (a, b, c, d))
WRAP_PLAIN(fchmod, int, (int a, mode_t b), (a, b))
WRAP_PLAIN(fchown, int, (int a, uid_t b, gid_t c), (a, b, c))
WRAP_PLAIN(flock, int, (int a, int b), (a, b))
WRAP_PLAIN(fremovexattr, int, (int a, const char* b), (a, b))
WRAP_PLAIN(fsetxattr, int, (int a, const char* b, const void* c, size_t d, int e), (a, b, c, d, e))
WRAP_PLAIN(fstat, int, (int a, struct stat* b), (a, b))
WRAP_PLAIN(ftruncate, int, (int a, off_t b), (a, b))
WRAP_PLAIN(getxattr, ssize_t, (const char* a, const char* b, void* c, size_t d), (a, b, c, d))
WRAP_PLAIN(linkat, int, (int a, const char* b, int c, const char* d, int e), (a, b, c, d, e))
WRAP_PLAIN(lstat, int, (const char* a, struct stat* b), (a, b))
WRAP_PLAIN(readlink, ssize_t, (const char* a, char* b, size_t c), (a, b, c))
WRAP_PLAIN(rename, int, (const char* a, const char* b), (a, b))
WRAP_PLAIN(stat, int, (const char* a, struct stat* b), (a, b))
WRAP_PLAIN(unlink, int, (const char* a), (a))
// clang-format on

WRAP(open, int, (const char* path, int flags, ...)) {
  const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = is_unnamed || (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const char* name = is_unnamed ? "open unnamed" : flags & O_DIRECTORY ? "open folder" : "open";
  return fails(enter(name)) ? -1 : __real_open(path, flags, mode);
}

// Linux frees the descriptor whatever close() returns.
WRAP(close, int, (int fd)) {
  const int result = __real_close(fd);
  return fails(enter("close")) ? -1 : result;
}

// No power is cut here, so these two need not wait for the disk.
WRAP(fsync, int, (int fd)) {
  struct stat status{};
  if (__real_fstat(fd, &status) != 0) return -1;
  return fails(enter(S_ISDIR(status.st_mode) ? "fsync folder" : "fsync")) ? -1 : 0;
}

WRAP(sync_file_range, int, (int, off_t, off_t, unsigned)) {
  return fails(enter("sync_file_range")) ? -1 : 0;
}

WRAP(writev, ssize_t, (int fd, const iovec* extents, int count)) {
  const int outcome = enter("writev");
  if (fails(outcome)) return -1;
  std::vector<iovec> taken(extents, extents + count);
  std::size_t left = 0;
  for (const iovec& extent : taken) left += extent.iov_len;
  left = share(outcome, left);
  for (iovec& extent : taken) left -= extent.iov_len = std::min(extent.iov_len, left);
  return __real_writev(fd, taken.data(), count);
}

WRAP(read, ssize_t, (int fd, void* to, size_t size)) {
  const int outcome = enter("read");
  return fails(outcome) ? -1 : __real_read(fd, to, share(outcome, size));
}

WRAP(pread, ssize_t, (int fd, void* to, size_t size, off_t offset)) {
  const int outcome = enter("pread");
  return fails(outcome) ? -1 : __real_pread(fd, to, share(outcome, size), offset);
}

}  // namespace injector
