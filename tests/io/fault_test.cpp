// Fails the Nth system call of a save or a load, for every N and in every way.
#include <sys/xattr.h>

#include <io/injector.hpp>
#include <sealift/registry/checkpointer.hpp>
#include <set>
#include <support/support.hpp>

namespace fault_test {

using injector::Fault;
using injector::short_count;
using injector::Span;
using sealift::HostTensor;
using Calls = std::vector<std::string>;

struct State {
  HostTensor weights;
  std::vector<std::int32_t> counts;
};

/// 4.3 MB is enough for two threads, and for several writes.
State make_state(bool is_large, unsigned seed) {
  return {noise(is_large ? 4'300'000 : 100, seed, 16),
          std::vector<std::int32_t>(100, static_cast<std::int32_t>(seed))};
}

bool same(const State& a, const State& b) {
  return contents(a.weights) == contents(b.weights) && a.counts == b.counts;
}

std::ptrdiff_t open_descriptors() {
  return std::distance(fs::directory_iterator("/proc/self/fd"), {});
}

struct Outcome {
  Calls calls;
  std::optional<sealift::Error> error;
};

Outcome attempt(Fault fault, bool has_unnamed_files, const std::function<void()>& action) {
  Outcome outcome;
  const auto descriptors = open_descriptors();
  outcome.calls = injector::run(fault, has_unnamed_files, [&] {
    try {
      action();
    } catch (const sealift::Error& error) {
      outcome.error = error;
    }
  });
  EXPECT_EQ(open_descriptors(), descriptors);
  return outcome;
}

/// Runs `trial` with each fault at each of the calls that it makes without one.
void for_every_fault(const std::function<Outcome(Fault)>& trial) {
  const Outcome sound = trial({});
  ASSERT_FALSE(sound.error) << sound.error->what();
  const std::vector<std::pair<int, Span>> ways{{ENOSPC, Span::all_later_calls},
                                               {EIO, Span::once},
                                               {EIO, Span::that_function},
                                               {ENOSPC, Span::once},
                                               {EINTR, Span::once},
                                               {short_count, Span::once},
                                               {short_count, Span::that_function}};
  int faults = 0;
  int errors = 0;
  for (std::size_t call = 0; call < sound.calls.size(); ++call) {
    const std::string& name = sound.calls[call];
    const bool moves_bytes = name == "writev" || name.ends_with("read");
    for (const auto& [error_number, span] : ways) {
      if (error_number == short_count && !moves_bytes) continue;
      SCOPED_TRACE(testing::Message() << "call " << call << ", " << name << ", error "
                                      << error_number << ", span " << static_cast<int>(span));
      const Outcome outcome = trial({call, error_number, span});
      ASSERT_GT(outcome.calls.size(), call);
      const std::string& failed = outcome.calls[call];
      const bool must_retry =
          moves_bytes || failed.starts_with("open") || failed.starts_with("fsync");
      if (error_number == short_count || (error_number == EINTR && must_retry)) {
        EXPECT_FALSE(outcome.error) << outcome.error->what();
      } else if (failed == "writev" || failed == "pread" || failed.starts_with("fsync")) {
        EXPECT_TRUE(outcome.error);
      }
      if (span != Span::all_later_calls &&
          std::set<std::string>{"fallocate", "ftruncate", "sync_file_range", "flock"}.contains(
              failed)) {
        EXPECT_FALSE(outcome.error) << "a hint failed the save: " << outcome.error->what();
      }
      if (outcome.error) {
        EXPECT_EQ(outcome.error->kind(), ErrorKind::io);
        EXPECT_EQ(outcome.error->error_number(), error_number);
        EXPECT_THAT(outcome.error->what(), HasSubstr(std::strerror(error_number)));
        ++errors;
      }
      ++faults;
      if (testing::Test::HasFailure()) return;
    }
  }
  EXPECT_GT(errors, 0);
  testing::Test::RecordProperty("faults", faults);
}

/// The last write, then the file's flush, the rename, and the folder's flush.
void expect_durable(const Calls& calls) {
  Calls steps;
  for (const std::string& call : calls) {
    const bool counts = call == "writev" || call == "rename" || call.starts_with("fsync");
    if (counts && (steps.empty() || steps.back() != call)) steps.push_back(call);
  }
  EXPECT_THAT(steps, ElementsAre("writev", "fsync", "rename", "fsync folder"));
}

constexpr const char* access_list_key = "system.posix_acl_access";

/// User 1234 may read and write. The group may do nothing, though the mode then shows 0660.
std::string access_list() {
  const std::uint32_t words[] = {2,   0x6'0001, ~0U, 0x6'0002, 1234, 0x0'0004,
                                 ~0U, 0x6'0010, ~0U, 0x0'0020, ~0U};
  return {reinterpret_cast<const char*>(words), sizeof words};
}

std::string access_list_of(const fs::path& path) {
  char list[256];
  const ssize_t size = ::getxattr(path.c_str(), access_list_key, list, sizeof list);
  return {list, size < 0 ? 0 : static_cast<std::size_t>(size)};
}

enum class Before : unsigned char { nothing, file, link, access_list, inherited_access_list };

struct Scenario {
  const char* name;
  Before before;
  bool is_large = false;
  const char* codec = "none";
};

void PrintTo(const Scenario& scenario, std::ostream* out) {
  *out << scenario.name;
}

class SaveFaults : public testing::TestWithParam<std::tuple<Scenario, bool>> {
 protected:
  void SetUp() override {
    if (scenario.before == Before::link) fs::create_symlink(file, path);
    if (scenario.before < Before::access_list) return;
    // A folder's default list goes to each new file, so a save must take it off again.
    const bool inherits = scenario.before == Before::inherited_access_list;
    if (::setxattr(folder.path().c_str(), inherits ? "system.posix_acl_default" : access_list_key,
                   access_list().data(), access_list().size(), 0) != 0) {
      GTEST_SKIP() << "this file system has no access lists";
    }
    fs::permissions(folder.path(), fs::perms::owner_all);
  }

  void put_back_old_file() const {
    fs::remove(file);
    if (scenario.before == Before::nothing) return;
    write_file(file, old_bytes);
    ::removexattr(file.c_str(), access_list_key);
    fs::permissions(file, fs::perms(0640));
    if (scenario.before == Before::access_list)
      ::setxattr(file.c_str(), access_list_key, access_list().data(), access_list().size(), 0);
  }

  Outcome trial(Fault fault) const {
    put_back_old_file();
    const auto old_mode = fs::status(file).permissions();
    const std::string old_list = access_list_of(file);
    Outcome outcome =
        attempt(fault, has_unnamed_files, [&] { sealift::save(state, path, options); });

    const bool existed = scenario.before != Before::nothing;
    const bool is_new = read_file(file) == new_bytes;
    EXPECT_TRUE(is_new || (existed ? read_file(file) == old_bytes : !fs::exists(file)));
    EXPECT_EQ(fs::is_symlink(path), scenario.before == Before::link);
    if (outcome.error) {
      EXPECT_THAT(outcome.error->what(), HasSubstr(path));
    } else {
      EXPECT_TRUE(is_new);
      expect_durable(outcome.calls);
    }
    if (existed) {
      const auto mode = fs::status(file).permissions();
      const bool has_same_list = access_list_of(file) == old_list;
      // Under another list, the group's bits are for other people.
      EXPECT_EQ(mode & ~(has_same_list ? old_mode : fs::perms::owner_all), fs::perms::none);
      EXPECT_TRUE(fault.error_number != 0 || (has_same_list && mode == old_mode));
    }
    EXPECT_LE(drafts(), 1);
    if (drafts() != 0) {
      EXPECT_TRUE(outcome.error);
      EXPECT_FALSE(attempt({}, has_unnamed_files, [&] { sealift::save(1, path); }).error);
      EXPECT_EQ(drafts(), 0);
    }
    return outcome;
  }

  std::ptrdiff_t drafts() const {
    return std::ranges::count_if(folder.names(), [&](const std::string& name) {
      return name != path.filename() && name != file.filename();
    });
  }

  const Scenario scenario = std::get<0>(GetParam());
  const bool has_unnamed_files = std::get<1>(GetParam());
  const sealift::WriteOptions options{.codec = scenario.codec, .threads = 2};
  const State state = make_state(scenario.is_large, 1);
  const std::string old_bytes = bytes_of(make_state(false, 2));
  const std::string new_bytes = bytes_of(state, options);
  const TempFolder folder;
  const fs::path file = folder / "model";
  const fs::path path = scenario.before == Before::link ? folder / "latest" : file;
};

TEST_P(SaveFaults, LeaveTheOldFileOrTheNewOneAndSayWhich) {
  for_every_fault([&](Fault fault) { return trial(fault); });
}

INSTANTIATE_TEST_SUITE_P(
    , SaveFaults,
    testing::Combine(testing::Values(Scenario{"NewPath", Before::nothing},
                                     Scenario{"OldFile", Before::file},
                                     Scenario{"Coded", Before::file, false, "zstd"},
                                     Scenario{"Link", Before::link},
                                     Scenario{"AccessList", Before::access_list},
                                     Scenario{"InheritedList", Before::inherited_access_list},
                                     Scenario{"LargeNewPath", Before::nothing, true},
                                     Scenario{"Large", Before::file, true},
                                     Scenario{"LargeCoded", Before::file, true, "zstd"}),
                     testing::Bool()),
    [](const auto& test) {
      return std::get<0>(test.param).name + std::string(std::get<1>(test.param) ? "" : "Named");
    });

class CheckpointFaults : public testing::TestWithParam<bool> {};

TEST_P(CheckpointFaults, NeverCostTheLastStep) {
  const State states[] = {make_state(false, 1), make_state(false, 2)};
  for_every_fault([&](Fault fault) {
    const TempFolder folder;
    attempt({}, true, [&] { sealift::Checkpointer(folder.path()).save(states[0], 1); });
    State state = make_state(false, 3);
    sealift::Checkpointer checkpoints(folder.path(), {.keep = 1, .background = GetParam()});
    EXPECT_EQ(checkpoints.restore(state), 1);
    Outcome outcome = attempt(fault, true, [&] {
      checkpoints.save(states[1], 2);
      checkpoints.wait();
    });
    sealift::Checkpointer resumed(folder.path());
    const std::int64_t step = resumed.restore(state);
    EXPECT_TRUE(step == 2 || (step == 1 && outcome.error));
    EXPECT_TRUE(same(state, states[step == 2 ? 1 : 0]));
    EXPECT_THAT(resumed.skipped(), IsEmpty());
    if (outcome.error) {
      EXPECT_THAT(outcome.error->what(), HasSubstr(folder.path()));
    } else {
      expect_durable(outcome.calls);
    }
    return outcome;
  });
}

INSTANTIATE_TEST_SUITE_P(, CheckpointFaults, testing::Bool(), [](const auto& background) {
  return background.param ? "Background" : "Foreground";
});

TEST(CheckpointFolderFaults, ANewFolderIsDurableOrTheSaveFails) {
  for_every_fault([&](Fault fault) {
    const TempFolder folder;
    Outcome outcome =
        attempt(fault, true, [&] { sealift::Checkpointer(folder / "run").save(1, 1); });
    EXPECT_TRUE(outcome.error || std::ranges::count(outcome.calls, "fsync folder") >= 2);
    return outcome;
  });
}

class ReadFaults : public testing::TestWithParam<std::tuple<bool, const char*>> {
 protected:
  void SetUp() override { write_file(path, bytes_of(state, {.codec = std::get<1>(GetParam())})); }

  const bool is_large = std::get<0>(GetParam());
  const State state = make_state(is_large, 1);
  const TempFolder folder;
  const fs::path path = folder / "model";
};

TEST_P(ReadFaults, ALoadGivesTheValueOrTheCause) {
  for_every_fault([&](Fault fault) {
    State loaded;
    Outcome outcome =
        attempt(fault, true, [&] { loaded = sealift::load<State>(path, {.threads = 2}); });
    if (outcome.error) {
      EXPECT_THAT(outcome.error->what(), HasSubstr(path));
    } else {
      EXPECT_TRUE(same(loaded, state));
    }
    return outcome;
  });
}

TEST_P(ReadFaults, ARestoreLeavesItsTargetUnchangedOrSaysThatItDidNot) {
  const State old = make_state(false, 2);
  for_every_fault([&](Fault fault) {
    State target = make_state(false, 2);
    Outcome outcome = attempt(fault, true, [&] { sealift::restore(target, path, {.threads = 2}); });
    if (!outcome.error) {
      EXPECT_TRUE(same(target, state));
    } else if (!same(target, old)) {
      EXPECT_THAT(outcome.error->what(), HasSubstr("partly restored"));
    }
    return outcome;
  });
}

INSTANTIATE_TEST_SUITE_P(, ReadFaults,
                         testing::Combine(testing::Bool(), testing::Values("none", "zstd")),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param) ? "Large_" : "Small_") +
                                  std::get<1>(test.param);
                         });

}  // namespace fault_test
