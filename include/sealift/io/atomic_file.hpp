#pragma once

#include <algorithm>
#include <sealift/base/hash.hpp>
#include <sealift/base/table.hpp>
#include <sealift/io/sink.hpp>
#include <string>

namespace sealift::core {

/// Replaces a file as a whole: until commit() returns, the path holds the old file or the new one,
/// and after it the new one survives a power cut.
///
/// The draft has no name where the system allows, so a killed writer leaves nothing. Elsewhere it
/// takes the first free one of this host's numbered names in the folder, and holds a lock on it.
/// A draft that nobody locks was abandoned, and the next writer replaces it.
class AtomicFile final : public Sink {
 public:
  enum class Draft : u8 { unnamed_if_possible, named };

  SEALIFT_COLD explicit AtomicFile(const char* path, Draft draft = Draft::unnamed_if_possible)
      : path_(path) {
    system::Status old{};
    const bool exists = system::find(path, old);
    if (exists && !S_ISREG(old.st_mode)) {  // A pipe or device must be written, not replaced.
      in_place_ = true;
      file_.reset(system::open(path, O_WRONLY));
      if (!file_.valid()) system::fail_call("opening the file failed");
      return;
    }
    if (exists && !system::may_write(path)) system::fail_call("the file is write-protected");
    system::follow_links(path_);
    folder_.append(path_, 0, path_.rfind('/') + 1).append("./");
    const mode_t mode = exists ? 0600 : 0666;
    if (draft != Draft::named) file_.reset(system::create_unnamed(folder_.c_str(), mode));
    if (file_.valid()) {
      system::try_lock(file_.get());
    } else {
      take_draft_name(mode);
    }
    if (exists) system::copy_permissions(path, old, file_.get());
  }

  [[gnu::cold]] ~AtomicFile() override {
    if (!draft_.empty()) system::remove(draft_.c_str());
  }

  void expect(u64 size) override { bound_ = size; }

  void write(ByteSpan bytes) override { add(bytes, true); }
  void lend(ByteSpan bytes) override { add(bytes, false); }

  [[gnu::cold]] void flush() override {
    system::write(file_.get(), waiting_.data(), waiting_.end());
    waiting_.truncate(0);
  }

  SEALIFT_COLD void commit() {
    if (in_place_) return;
    flush();
    if (reserved_ > size_) system::trim_hint(file_.get(), size_);
    system::sync(file_.get());
    if (system::check_interruption) system::check_interruption();
    if (draft_.empty()) take_draft_name(0);
    system::rename(draft_.c_str(), path_.c_str());
    draft_.clear();
    system::sync_folder(folder_.c_str());
  }

 private:
  /// Writes whole huge pages only. The page cache then keeps the file in those, which are several
  /// times faster to map, and no write waits for a page that is already on its way to the disk.
  SEALIFT_COLD void add(ByteSpan bytes, bool must_copy) {
    if (in_place_) return system::write_to_peer(file_.get(), bytes);
    const u64 start = size_ / system::huge_page * system::huge_page;
    size_ += bytes.size();
    reserve();
    if (const u64 end = size_ / system::huge_page * system::huge_page; end != start) {
      waiting_.push_back(system::extent_of(bytes.first(bytes.size() - (size_ - end))));
      flush();
      system::write_back_hint(file_.get(), start, end - start);
      bytes = bytes.last(size_ - end);
    }
    if (must_copy && !bytes.empty()) {
      if (last_page_.empty()) last_page_.extend(system::huge_page);
      std::byte* copy = &last_page_[(size_ - bytes.size()) % system::huge_page];
      bytes = {static_cast<std::byte*>(std::memcpy(copy, bytes.data(), bytes.size())),
               bytes.size()};
    }
    waiting_.push_back(system::extent_of(bytes));
  }

  /// In steps, since a codec may use only a small part of the bound, and the disk may lack the
  /// rest.
  void reserve() {
    if (size_ <= reserved_ || size_ > bound_) return;
    const u64 step = std::clamp<u64>(size_, 8 << 20, 256 << 20);
    const u64 start = std::exchange(reserved_, bound_ - size_ < step ? bound_ : size_ + step);
    system::preallocate_hint(file_.get(), start, reserved_ - start);
  }

  /// Names the open draft, or creates one with `mode`.
  SEALIFT_COLD void take_draft_name(mode_t mode) {
    // Locks may not reach across hosts, so hosts never share a name.
    char host[256]{};
    system::host_name(host);
    const bool is_open = file_.valid();
    std::string name;
    for (unsigned number = 0;;) {
      name.assign(folder_);
      append(name, {".sealift-", hash(host, sizeof host) >> 16, "-", number, ".tmp"});
      if (!is_open) file_.reset(system::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode));
      if (is_open ? system::give_name(file_.get(), name.c_str()) : file_.valid()) {
        // Before our lock, another writer may have taken the new file for an abandoned one.
        if (is_open || (system::try_lock(file_.get()) != system::Locked::by_another &&
                        system::is_named(file_.get(), name.c_str()))) {
          draft_.swap(name);
          return;
        }
      } else if (errno != EEXIST) {
        system::fail_call("creating a file in its folder failed");
      } else if (!remove_if_abandoned(name.c_str())) {
        ++number;
      }
    }
  }

  SEALIFT_COLD static bool remove_if_abandoned(const char* name) {
    const system::OwnedFd other(system::open(name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK));
    return other.valid() && system::try_lock(other.get()) == system::Locked::by_us &&
           system::is_named(other.get(), name) && system::remove(name);
  }

  std::string path_;
  std::string folder_;
  std::string draft_;
  system::OwnedFd file_;
  bool in_place_ = false;
  u64 size_ = 0;
  u64 bound_ = 0;
  u64 reserved_ = 0;
  Table<system::Extent> waiting_;
  Table<std::byte> last_page_;
};

}  // namespace sealift::core
