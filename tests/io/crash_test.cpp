// Writers that are killed, and writers that race.
#include <sys/mman.h>

#include <atomic>
#include <support/support.hpp>

namespace crash_test {

using sealift::core::AtomicFile;
using Clock = std::chrono::steady_clock;

/// Lies in memory that a parent shares with its children.
struct Progress {
  std::atomic<int> started;
  std::atomic<int> finished;
};

class Writers : public testing::TestWithParam<AtomicFile::Draft> {
 protected:
  ~Writers() override { ::munmap(progress, sizeof *progress); }

  /// save() always takes an unnamed draft where the system has those.
  void save(int version) const {
    if (GetParam() != AtomicFile::Draft::named) return sealift::save(tensor(version), path);
    AtomicFile file(path.c_str(), GetParam());
    file.write(std::as_bytes(std::span(bytes(version))));
    file.commit();
  }

  const sealift::HostTensor& tensor(int version) const { return tensors[version % 3]; }
  const std::string& bytes(int version) const { return files[version % 3]; }

  static pid_t spawn(const std::function<void()>& body) {
    const pid_t child = ::fork();
    if (child < 0) throw std::system_error(errno, std::generic_category());
    if (child != 0) return child;
    try {
      body();
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      ::_exit(1);
    }
    ::_exit(0);
  }

  const TempFolder folder;
  const fs::path path = folder / "model";
  /// One write, two writes, and a small file: their sizes differ, so that no mix is whole.
  const sealift::HostTensor tensors[3] = {noise(300'000, 1), noise(2'200'000, 2), noise(100, 3)};
  const std::string files[3] = {bytes_of(tensors[0]), bytes_of(tensors[1]), bytes_of(tensors[2])};
  Progress* const progress =
      new (::mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0))
          Progress{};
};

TEST_P(Writers, KilledAtRandomMomentsLeaveTheLastFileOrTheNext) {
  const int wanted = 200;
  // Kills are spread over the time that saving each version once takes here.
  const auto start = Clock::now();
  for (const int version : {1, 2, 0}) save(version);
  const auto round = std::min<Clock::duration>(Clock::now() - start, std::chrono::milliseconds(20));
  std::minstd_rand random(1);
  int on_disk = 0;
  int before_rename = 0;
  int after_rename = 0;
  for (int kills = 0; before_rename + after_rename < wanted; ++kills) {
    ASSERT_LT(kills, 10 * wanted) << "the kills do not land inside saves";
    progress->started = progress->finished = on_disk;
    const pid_t writer = spawn([&] {
      for (;;) {
        save(++progress->started);
        ++progress->finished;
      }
    });
    while (progress->started == on_disk) std::this_thread::sleep_for(std::chrono::microseconds(20));
    std::this_thread::sleep_for(round * (random() % 1000) / 1000);
    ::kill(writer, SIGKILL);
    int status = 0;
    ::waitpid(writer, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

    const std::string found = read_file(path);
    on_disk = found == bytes(progress->started) ? progress->started : progress->finished;
    ASSERT_TRUE(found == bytes(on_disk))
        << "kill " << kills << " left " << found.size() << " bytes";
    ASSERT_LE(folder.names().size(), 2U);
    if (progress->started != progress->finished)
      ++(on_disk == progress->started ? after_rename : before_rename);
  }
  EXPECT_GT(before_rename, 0);
  RecordProperty("before_rename", before_rename);
  RecordProperty("after_rename", after_rename);
  save(0);
  EXPECT_THAT(folder.names(), ElementsAre("model"));
}

TEST_P(Writers, TwoOnOnePathAlwaysShowAReaderAWholeFile) {
  save(2);
  std::vector<pid_t> writers;
  for (const int version : {0, 1}) {
    writers.push_back(spawn([&] {
      // Each goes on until the reader has seen them take turns.
      while (progress->finished == 0) save(version);
    }));
  }
  const auto are_running = [&] {
    return std::ranges::all_of(writers,
                               [](pid_t id) { return ::waitpid(id, nullptr, WNOHANG) == 0; });
  };
  std::string last = read_file(path);
  for (int turns = 0; turns < 40 && !HasFailure();) {
    std::string found = read_file(path);
    EXPECT_TRUE(std::ranges::count(files, found) == 1) << found.size() << " bytes";
    EXPECT_NO_THROW(static_cast<void>(sealift::load<sealift::HostTensor>(path)));
    EXPECT_TRUE(are_running());
    if (found != last) ++turns;
    last.swap(found);
  }
  progress->finished = 1;
  for (const pid_t writer : writers) {
    int status = -1;
    ::waitpid(writer, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_THAT(folder.names(), ElementsAre("model"));
}

INSTANTIATE_TEST_SUITE_P(, Writers,
                         testing::Values(AtomicFile::Draft::unnamed_if_possible,
                                         AtomicFile::Draft::named),
                         [](const auto& draft) {
                           return draft.param == AtomicFile::Draft::named ? "Named" : "Unnamed";
                         });

}  // namespace crash_test
