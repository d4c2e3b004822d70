#pragma once

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <sealift/io/system.hpp>
#include <vector>

namespace sealift::core {

/// One rank's files in a folder of checkpoints. A rank never touches another's, so the folder may
/// be shared or on each node's own disk. Users store these names: see docs/checkpoints.md.
class CheckpointFolder {
 public:
  CheckpointFolder(const std::string& folder, u32 rank, u32 ranks) : rank_(rank), ranks_(ranks) {
    std::error_code error;
    folder_ = std::filesystem::absolute(folder, error);  // The program may change its own folder.
    check(error, "finding", folder);
  }

  const std::string& name() const { return folder_.native(); }
  std::string path(i64 step) const { return folder_ / file_name({step, rank_, ranks_, false}); }

  /// The steps that this rank has a file for, oldest first.
  std::vector<i64> steps() const {
    std::vector<i64> steps;
    for (const Entry& entry : entries()) {
      if (entry.skipped) continue;
      if (entry.ranks != ranks_) {
        fail(ErrorKind::mismatch,
             {"'", (folder_ / file_name(entry)).native(), "' is from a run with ", entry.ranks,
              " rank(s), but this one has ", ranks_,
              "; use as many, or restore from that file by itself and save to another folder"});
      }
      if (entry.rank == rank_) steps.push_back(entry.step);
    }
    std::ranges::sort(steps);
    return steps;
  }

  void create() const { create(folder_); }

  /// Durably takes a step out of the running, and leaves its bytes for a person to look at.
  void set_aside(i64 step) const {
    if (!std::ranges::binary_search(steps(), step)) return;
    std::error_code error;
    std::filesystem::rename(path(step), folder_ / file_name({step, rank_, ranks_, true}), error);
    check(error, "renaming", path(step));
    sync(folder_);
  }

  /// Keeps the newest `keep` steps, and what was set aside since the oldest of them.
  void prune(std::size_t keep) const {
    const std::vector<i64> held = steps();
    if (keep == 0 || held.size() < keep) return;
    for (const Entry& entry : entries()) {
      if (entry.rank != rank_ || entry.ranks != ranks_ || entry.step >= held[held.size() - keep])
        continue;
      std::error_code error;
      std::filesystem::remove(folder_ / file_name(entry), error);
      check(error, "removing the old checkpoint", folder_ / file_name(entry));
    }
  }

 private:
  struct Entry {
    i64 step;
    u32 rank;
    u32 ranks;
    bool skipped;
  };

  static std::string file_name(const Entry& entry) {
    const std::string digits = text({entry.step});
    std::string name = "step-" + std::string(8 - std::min<std::size_t>(8, digits.size()), '0');
    name += digits;
    if (entry.ranks != 1) append(name, {".rank-", entry.rank, "-of-", entry.ranks});
    return name + (entry.skipped ? ".slift.skipped" : ".slift");
  }

  /// A name is ours only if we would have spelled it so.
  static std::optional<Entry> parse(std::string_view name) {
    std::string_view rest = name;
    const char* const end = name.data() + name.size();
    const auto take = [&](std::string_view label, auto& number) {
      if (!rest.starts_with(label)) return;
      const auto read = std::from_chars(rest.data() + label.size(), end, number);
      rest = {read.ptr, end};
    };
    Entry entry{-1, 0, 1, name.ends_with(".skipped")};
    take("step-", entry.step);
    take(".rank-", entry.rank);
    take("-of-", entry.ranks);
    if (entry.step < 0 || entry.rank >= entry.ranks || file_name(entry) != name) return {};
    return entry;
  }

  std::vector<Entry> entries() const {
    std::vector<Entry> found;
    std::error_code error;
    std::filesystem::directory_iterator next(folder_, error);
    if (error == std::errc::no_such_file_or_directory) return found;
    for (; !error && next != std::filesystem::directory_iterator(); next.increment(error)) {
      std::error_code ignored;  // Another rank may just have removed its file.
      const auto entry = parse(next->path().filename().native());
      if (entry && !next->is_directory(ignored)) found.push_back(*entry);
    }
    check(error, "listing", folder_);
    return found;
  }

  static void create(const std::filesystem::path& folder) {
    std::error_code error;
    if (!folder.has_relative_path() || std::filesystem::is_directory(folder, error)) return;
    create(folder.parent_path());
    std::filesystem::create_directory(folder, error);
    check(error, "creating", folder);
    sync(folder.parent_path());
  }

  static void sync(const std::filesystem::path& folder) { system::sync_folder(folder.c_str()); }

  static void check(const std::error_code& error, const char* doing, const std::string& path) {
    if (error) system::fail_call(text({doing, " '", path, "' failed"}).c_str(), error.value());
  }

  std::filesystem::path folder_;
  u32 rank_;
  u32 ranks_;
};

}  // namespace sealift::core
