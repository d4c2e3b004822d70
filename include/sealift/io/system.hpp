// Every system call that sealift makes. A function named *_hint may do nothing, and never fails.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#include <sys/xattr.h>
#endif

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <sealift/error.hpp>
#include <string>

namespace sealift::core::system {

[[noreturn]] SEALIFT_COLD void fail_call(const char* doing, int error_number = errno) {
  fail(ErrorKind::io, {doing, ": ", std::strerror(error_number)}, error_number);
}

// Memory

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

inline std::size_t page_size() {
  return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

inline u64 physical_memory() {
  static const u64 bytes = static_cast<u64>(::sysconf(_SC_PHYS_PAGES)) * page_size();
  return bytes;
}

/// Page faults cost more than the copy that causes them, and a huge page takes one for 512.
SEALIFT_COLD void huge_pages_hint([[maybe_unused]] void* data, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  // Rounding outwards keeps a heap block in one mapping, which realloc needs in order to move it.
  const std::size_t before = reinterpret_cast<std::uintptr_t>(data) % page_size();
  if (size >= huge_page) ::madvise(static_cast<char*>(data) - before, before + size, MADV_HUGEPAGE);
#endif
}

/// Makes one huge page where there are small ones already. A call for a longer range may stop at
/// the first part that has none.
inline void collapse_hint([[maybe_unused]] void* page) {
#ifdef __linux__
  constexpr int collapse = 25;  // MADV_COLLAPSE, which is newer than many C libraries.
  ::madvise(page, huge_page, collapse);
#endif
}

/// For memory that is about to be written: one call costs less than a fault for each small page.
/// On pages that are there already the call would be a waste, so one in the middle is asked first.
SEALIFT_COLD void populate_hint([[maybe_unused]] void* data, [[maybe_unused]] std::size_t size) {
#ifdef MADV_POPULATE_WRITE
  const std::size_t page = page_size();
  const std::size_t before = reinterpret_cast<std::uintptr_t>(data) % page;
  char* const start = static_cast<char*>(data) - before;
  unsigned char resident = 0;
  ::mincore(start + size / 2 / page * page, 1, &resident);
  if ((resident & 1) == 0) ::madvise(start, before + size, MADV_POPULATE_WRITE);
#endif
}

inline void unmap(void* data, std::size_t size) {
  if (size != 0) ::munmap(data, size);
}

/// Untouched zero pages that start on a huge page. `size` is a multiple of the page size.
SEALIFT_COLD std::byte* map_pages(std::size_t size) {
  void* mapped =
      ::mmap(nullptr, size + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) fail(ErrorKind::limit, {"out of memory for ", size, " bytes"});
  const std::size_t skip = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
  std::byte* start = static_cast<std::byte*>(mapped) + skip;
  unmap(mapped, skip);
  unmap(start + size, huge_page - skip);
  huge_pages_hint(start, size);
  return start;
}

/// A private mapping: writes to it never reach the file.
SEALIFT_COLD std::byte* map_file(int fd, std::size_t size) {
  void* mapped = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
  if (mapped == MAP_FAILED) fail_call("mapping the file failed");
  return static_cast<std::byte*>(mapped);
}

// Threads

/// Reads a small file of the kernel's into `out` as a C string, which is empty on failure.
SEALIFT_COLD void read_setting(const char* path, char (&out)[64]) {
  const int fd = ::open(path, O_RDONLY | O_CLOEXEC);
  const ssize_t size = fd < 0 ? 0 : ::read(fd, out, sizeof out - 1);
  out[size < 0 ? 0 : static_cast<std::size_t>(size)] = 0;
  if (fd >= 0) ::close(fd);
}

/// The CPUs that this process may use: its affinity mask, capped by its container's quota.
SEALIFT_COLD unsigned available_cpus() {
  long cpus = ::sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  char setting[64];
  char* rest = nullptr;
  read_setting("/sys/fs/cgroup/cpu.max", setting);
  long quota = std::strtol(setting, &rest, 10);
  if (setting[0] == 0) {  // Version 1 of cgroups keeps the two numbers apart.
    read_setting("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", setting);
    quota = std::strtol(setting, nullptr, 10);
    read_setting("/sys/fs/cgroup/cpu/cpu.cfs_period_us", setting);
  }
  const long period = std::strtol(rest, nullptr, 10);
  if (quota > 0 && period > 0 && quota / period < cpus) cpus = (quota + period - 1) / period;
#endif
  return cpus < 1 ? 1 : static_cast<unsigned>(cpus);
}

inline i64 process_id() {
  return ::getpid();
}

using Thread = pthread_t;

inline bool start_thread(Thread& thread, void* (*run)(void*), void* argument) {
  return ::pthread_create(&thread, nullptr, run, argument) == 0;
}

inline void join_thread(Thread thread) {
  ::pthread_join(thread, nullptr);
}

/// The bytes of this thread's stack that lie below the caller.
SEALIFT_COLD std::size_t stack_left() {
  thread_local const char* const lowest = [] {
#ifdef __APPLE__
    return static_cast<char*>(::pthread_get_stackaddr_np(::pthread_self())) -
           ::pthread_get_stacksize_np(::pthread_self());
#else
    pthread_attr_t attributes;
    void* address = nullptr;
    std::size_t size = 0;
    if (::pthread_getattr_np(::pthread_self(), &attributes) != 0)
      return static_cast<char*>(address);
    ::pthread_attr_getstack(&attributes, &address, &size);
    ::pthread_attr_destroy(&attributes);
    return static_cast<char*>(address);
#endif
  }();
  return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) -
         reinterpret_cast<std::uintptr_t>(lowest);
}

/// A mutex with its condition variable, without the compile time of <thread> and <chrono>.
class Monitor : Pinned {
 public:
  class Lock : Pinned {
   public:
    explicit Lock(Monitor& monitor) : monitor_(monitor) { ::pthread_mutex_lock(&monitor_.mutex_); }
    ~Lock() { ::pthread_mutex_unlock(&monitor_.mutex_); }
    void wait() const { ::pthread_cond_wait(&monitor_.changed_, &monitor_.mutex_); }
    void notify_all() const { ::pthread_cond_broadcast(&monitor_.changed_); }

   private:
    Monitor& monitor_;
  };

  ~Monitor() {
    ::pthread_cond_destroy(&changed_);
    ::pthread_mutex_destroy(&mutex_);
  }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed_ = PTHREAD_COND_INITIALIZER;
};

/// Called now and then during long work on the thread that set it. It may throw to stop the work.
inline thread_local void (*check_interruption)() = nullptr;

// Descriptors

class OwnedFd : Pinned {
 public:
  explicit OwnedFd(int fd = -1) : fd_(fd) {}
  ~OwnedFd() { reset(-1); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  void reset(int fd) {
    const int error_number = errno;
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
    errno = error_number;
  }

 private:
  int fd_;
};

using Status = struct stat;

/// Returns -1 and leaves errno set on failure.
SEALIFT_COLD int open(const char* path, int flags, mode_t mode = 0) {
  int fd = -1;
  while ((fd = ::open(path, flags | O_CLOEXEC, mode)) < 0 && errno == EINTR) {
  }
  return fd;
}

SEALIFT_COLD Status status_of(int fd) {
  Status status{};
  if (::fstat(fd, &status) != 0) fail_call("inspecting the file failed");
  return status;
}

/// Waits out an interrupted or would-block call, and throws for any other failure.
SEALIFT_COLD void prepare_retry(int fd, short events, const char* doing) {
  if (errno != EINTR && errno != EAGAIN) fail_call(doing);
  // A blocking descriptor gives EAGAIN only when the timeout that its owner set has passed.
  if (errno == EAGAIN && (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0) fail_call(doing, ETIMEDOUT);
  pollfd ready{fd, events, 0};
  if (errno == EAGAIN) ::poll(&ready, 1, -1);
  if (check_interruption) check_interruption();
}

inline constexpr u64 current_position = ~u64{0};

/// Fills `out`, and returns less only at the end of the input.
SEALIFT_COLD std::size_t read(int fd, MutableByteSpan out, u64 offset) {
  std::size_t done = 0;
  while (done < out.size()) {
    std::byte* to = out.data() + done;
    const ssize_t got = offset == current_position
                            ? ::read(fd, to, out.size() - done)
                            : ::pread(fd, to, out.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0) prepare_retry(fd, POLLIN, "reading failed");
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  return done;
}

using Extent = iovec;

inline Extent extent_of(ByteSpan bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

/// Uses up the extents.
SEALIFT_COLD void write(int fd, Extent* next, const Extent* end) {
  while (next != end) {
    const ssize_t sent =
        ::writev(fd, next, end - next < 1024 ? static_cast<int>(end - next) : 1024);
    if (sent < 0) prepare_retry(fd, POLLOUT, "writing failed");
    std::size_t left = sent < 0 ? 0 : static_cast<std::size_t>(sent);
    for (; next != end && next->iov_len <= left; ++next) left -= next->iov_len;
    if (left != 0) *next = {static_cast<char*>(next->iov_base) + left, next->iov_len - left};
  }
}

SEALIFT_COLD void write(int fd, ByteSpan bytes) {
  Extent extent = extent_of(bytes);
  write(fd, &extent, &extent + 1);
}

/// As write(), but a peer that has gone is an error where SIGPIPE would end the process.
SEALIFT_COLD void write_to_peer(int fd, ByteSpan bytes) {
#ifdef F_SETNOSIGPIPE
  ::fcntl(fd, F_SETNOSIGPIPE, 1);
#else
  struct Quiet {
    sigset_t pipe{};
    sigset_t before{};
    ~Quiet() {
      const timespec now{};
      if (::sigismember(&before, SIGPIPE) == 0) ::sigtimedwait(&pipe, nullptr, &now);
      ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }
  } quiet;
  ::sigemptyset(&quiet.pipe);
  ::sigaddset(&quiet.pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &quiet.pipe, &quiet.before);
#endif
  write(fd, bytes);
}

/// The default 64 KiB pipe makes both sides sleep far too often.
inline void widen_pipe_hint([[maybe_unused]] int fd) {
#ifdef F_SETPIPE_SZ
  if (::fcntl(fd, F_GETPIPE_SZ) < (1 << 20)) ::fcntl(fd, F_SETPIPE_SZ, 1 << 20);
#endif
}

/// Takes disk space for a range at once, and leaves the file's size as it is.
inline void preallocate_hint([[maybe_unused]] int fd, [[maybe_unused]] u64 offset,
                             [[maybe_unused]] u64 size) {
#ifdef __linux__
  ::fallocate(fd, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(size));
#endif
}

/// Gives back what was preallocated past the end of a file of `size` bytes.
inline void trim_hint(int fd, u64 size) {
  while (::ftruncate(fd, static_cast<off_t>(size)) != 0 && errno == EINTR) {
  }
}

/// Starts the disk on a range while later ranges are still being written.
inline void write_back_hint([[maybe_unused]] int fd, [[maybe_unused]] u64 offset,
                            [[maybe_unused]] u64 size) {
#ifdef __linux__
  ::sync_file_range(fd, static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
#endif
}

/// Makes a file or folder durable, on every file system that has the notion.
SEALIFT_COLD void sync(int fd) {
#ifdef F_FULLFSYNC
  if (::fcntl(fd, F_FULLFSYNC) == 0) return;
#endif
  while (::fsync(fd) != 0 && errno != EINVAL && errno != ENOTSUP) {
    if (errno != EINTR) fail_call("flushing to the disk failed");
  }
}

/// A folder that may be written but not read cannot be synced.
SEALIFT_COLD void sync_folder(const char* path) {
  const OwnedFd folder(open(path, O_RDONLY | O_DIRECTORY));
  if (folder.valid()) return sync(folder.get());
  if (errno != EACCES && errno != EPERM) fail_call("flushing the folder failed");
}

// Names

/// False if nothing is there.
SEALIFT_COLD bool find(const char* path, Status& status) {
  if (::stat(path, &status) == 0) return true;
  if (errno != ENOENT) fail_call("looking up the path failed");
  return false;
}

/// Follows `path` while its last part is a symbolic link, even to a file that doesn't exist yet.
SEALIFT_COLD void follow_links(std::string& path) {
  char target[PATH_MAX];
  for (int hops = 0; hops < 64; ++hops) {
    const ssize_t size = ::readlink(path.c_str(), target, sizeof target);
    if (size < 0 && errno != EINVAL && errno != ENOENT) fail_call("following the link failed");
    if (size <= 0) return;
    path.erase(target[0] == '/' ? 0 : path.rfind('/') + 1);
    path.append(target, static_cast<std::size_t>(size));
  }
  fail_call("following the link failed", ELOOP);
}

inline bool may_write(const char* path) {
  return ::faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0;
}

/// A file with no name, which vanishes with its process; -1 where the system has none.
SEALIFT_COLD int create_unnamed([[maybe_unused]] const char* folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", F_OK) == 0) {
    return open(folder, O_TMPFILE | O_WRONLY, mode);
  }
#endif
  return -1;
}

inline bool give_name(int fd, const char* path) {
  const std::string link = text({"/proc/self/fd/", fd});
  return ::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

enum class Locked : u8 { by_us, by_another, unknown };

/// The lock ends with the process, however that ends.
inline Locked try_lock(int fd) {
  if (::flock(fd, LOCK_EX | LOCK_NB) == 0) return Locked::by_us;
  return errno == EWOULDBLOCK ? Locked::by_another : Locked::unknown;
}

SEALIFT_COLD bool is_named(int fd, const char* path) {
  const Status held = status_of(fd);
  Status named{};
  if (::lstat(path, &named) == 0) return named.st_dev == held.st_dev && named.st_ino == held.st_ino;
  if (errno != ENOENT && errno != ESTALE) fail_call("looking up the path failed");
  return false;
}

inline bool remove(const char* path) {
  return ::unlink(path) == 0;
}

inline void rename(const char* from, const char* to) {
  if (std::rename(from, to) != 0) fail_call("replacing the file failed");
}

/// Gives `fd` the owner, mode and access list of the file at `path`, as far as this user may.
SEALIFT_COLD void copy_permissions([[maybe_unused]] const char* path, const Status& old, int fd) {
  const bool same_group = ::fchown(fd, old.st_uid, old.st_gid) == 0 ||
                          ::fchown(fd, static_cast<uid_t>(-1), old.st_gid) == 0;
#ifdef __linux__
  const char* const key = "system.posix_acl_access";
  char list[4096];
  const ssize_t size = ::getxattr(path, key, list, sizeof list);
  const auto has_none = [] { return errno == ENODATA || errno == ENOTSUP; };
  const bool same_list =
      size > 0 ? ::fsetxattr(fd, key, list, static_cast<std::size_t>(size), 0) == 0
               : (size == 0 || has_none()) && (::fremovexattr(fd, key) == 0 || has_none());
  if (!same_list) return;  // Under another list, the old mode would let other people in.
#endif
  // Another group gets no more than everyone had.
  const mode_t group = same_group ? old.st_mode & 070 : (old.st_mode & 07) << 3;
  ::fchmod(fd, (old.st_mode & 0707) | group);
}

inline void host_name(char (&out)[256]) {
  ::gethostname(out, sizeof out - 1);
}

}  // namespace sealift::core::system
