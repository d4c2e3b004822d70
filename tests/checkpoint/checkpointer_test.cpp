#include <barrier>
#include <sealift/registry/checkpointer.hpp>
#include <sealift/registry/sampler.hpp>
#include <support/support.hpp>

namespace checkpointer_test {

using Steps = std::vector<std::int64_t>;
using sealift::Checkpointer;
using sealift::CheckpointOptions;

struct Progress {
  std::int64_t mark = 0;
  std::vector<std::int64_t> weights;

  bool operator==(const Progress&) const = default;
};

Progress progress(std::int64_t mark, std::size_t size = 20000) {
  return {mark, std::vector<std::int64_t>(size, mark)};
}

void damage(const fs::path& path) {
  std::string bytes = read_file(path);
  bytes.at(bytes.size() / 2) ^= 1;
  write_file(path, bytes);
}

/// Makes a save to `path` fail, even for root, once it gets as far as opening the file.
void obstruct(const fs::path& path) {
  fs::create_directories(path);
}

void save_steps(const TempFolder& folder, const Steps& steps,
                const CheckpointOptions& options = {}) {
  Checkpointer checkpoints(folder.path(), options);
  for (const std::int64_t step : steps) checkpoints.save(progress(step), step);
}

TEST(Checkpointer, StartsAtZeroAndThenResumesFromTheNewestOfThoseKept) {
  for (const bool background : {false, true}) {
    const TempFolder folder;
    Checkpointer checkpoints(folder / "a/b/", {.keep = 2, .background = background});
    Progress state;
    EXPECT_EQ(checkpoints.restore(state), 0);
    EXPECT_THAT(folder.names(), IsEmpty());
    for (const std::int64_t step : {5, 99999999, 100000000}) checkpoints.save(progress(step), step);
    EXPECT_EQ(checkpoints.restore(state), 100000000);
    EXPECT_EQ(state, progress(100000000));
    EXPECT_THAT(checkpoints.steps(), ElementsAre(99999999, 100000000));
    EXPECT_EQ(sealift::load<Progress>(folder / "a/b/step-99999999.slift"), progress(99999999));
  }
}

TEST(Checkpointer, LeavesForeignFilesAlone) {
  const TempFolder folder;
  std::vector<std::string> names{"best.slift",
                                 "step-1.slift",
                                 "step-00000001.slift.bak",
                                 "step--0000001.slift",
                                 "step-00000001.rank-2-of-2.slift",
                                 "step-00000001.rank-0-of-1.slift",
                                 "step-99999999999999999999.slift"};
  for (const std::string& name : names) write_file(folder / name, "mine");
  save_steps(folder, {2, 3}, {.keep = 1});
  names.emplace_back("step-00000003.slift");
  EXPECT_THAT(folder.names(), testing::UnorderedElementsAreArray(names));
}

TEST(Checkpointer, DamagedStepsAreSkippedThenSetAsideAndNeverDisplaceGoodOnes) {
  const TempFolder folder;
  save_steps(folder, {10, 20, 30});
  Checkpointer checkpoints(folder.path(), {.keep = 2});
  damage(checkpoints.path(30));
  fs::resize_file(checkpoints.path(20), 100);
  Progress state;
  testing::internal::CaptureStderr();
  EXPECT_EQ(checkpoints.restore(state), 10);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("skipped step 30"), HasSubstr("skipped step 20")));
  EXPECT_EQ(state, progress(10));
  EXPECT_THAT(checkpoints.skipped().at(0).reason, HasSubstr("checksum"));
  EXPECT_THAT(checkpoints.steps(), ElementsAre(10, 20, 30));

  checkpoints.save(progress(15), 15);
  EXPECT_THAT(folder.names(),
              ElementsAre("step-00000010.slift", "step-00000015.slift",
                          "step-00000020.slift.skipped", "step-00000030.slift.skipped"));
  for (const std::int64_t step : {31, 32}) checkpoints.save(progress(step), step);
  EXPECT_THAT(folder.names(), ElementsAre("step-00000031.slift", "step-00000032.slift"));
}

TEST(Checkpointer, NeverStartsAfreshOverDamageOrFallsBackFromAMismatch) {
  const TempFolder folder;
  Checkpointer checkpoints(folder.path());
  checkpoints.save(progress(1), 1);
  checkpoints.save(sealift::bundle("other", 2), 2);
  Progress state;
  EXPECT_THAT(ERROR_OF(mismatch, checkpoints.restore(state)), HasSubstr("step-00000002.slift"));
  for (const std::int64_t step : {1, 2}) damage(checkpoints.path(step));
  EXPECT_THAT(ERROR_OF(damaged, checkpoints.restore(state)),
              AllOf(HasSubstr("step 2: "), HasSubstr("step 1: "), HasSubstr("To start afresh")));
  EXPECT_EQ(state, Progress());
  EXPECT_THAT(ERROR_OF(invalid, checkpoints.save(state, 1)), HasSubstr("already has step 2"));
}

TEST(Checkpointer, OverwritesOnlyTheStepThatItIsAt) {
  const TempFolder folder;
  save_steps(folder, {10, 20, 20});
  Checkpointer checkpoints(folder.path());
  for (const std::int64_t step : {5, 20})
    EXPECT_THAT(ERROR_OF(invalid, checkpoints.save(progress(0), step)), HasSubstr("restore first"));
  Progress state;
  EXPECT_THAT(ERROR_OF(io, checkpoints.restore(state, 15)), HasSubstr("has no step 15"));
  EXPECT_EQ(checkpoints.restore(state, 10), 10);
  checkpoints.save(progress(11), 10);
  EXPECT_EQ(Checkpointer(folder.path()).restore(state), 10);
  EXPECT_EQ(state, progress(11));
}

TEST(Checkpointer, IsDueByStepsOrByTimeSinceTheLastSave) {
  const TempFolder folder;
  double now = 0;
  Checkpointer checkpoints(
      folder.path(),
      {.keep = 0, .every_steps = 10, .every_seconds = 4, .clock = [&] { return now; }});
  for (std::int64_t step = 3; step <= 36; step += 3) {
    now += step > 21 ? 2 : 0;
    checkpoints.save_if_due(progress(step), step);
  }
  EXPECT_THAT(checkpoints.steps(), ElementsAre(12, 21, 27, 30, 36));
  EXPECT_THAT(ERROR_OF(invalid, Checkpointer(folder.path()).due(1)), HasSubstr("set every_steps"));
}

TEST(Checkpointer, ABackgroundSaveWritesTheSameBytesOfTheStateAtTheCall) {
  for (const char* codec : {"none", "zstd"}) {
    const TempFolder folder;
    Checkpointer now(folder / "now", {.codec = codec});
    Checkpointer later(folder / "later", {.background = true, .codec = codec});
    for (const std::int64_t step : {1, 2, 3}) {  // The snapshot grows, and then is used again.
      Progress state = progress(step, step == 2 ? 1 << 20 : 1 << 14);
      now.save(state, step);
      later.save(state, step);
      std::ranges::fill(state.weights, -1);
    }
    later.wait();
    for (const std::int64_t step : {1, 2, 3})
      EXPECT_TRUE(read_file(now.path(step)) == read_file(later.path(step)));
  }
}

TEST(Checkpointer, ABackgroundFailureIsThrownOnceAndCostsNoOlderStep) {
  const TempFolder folder;
  obstruct(folder / "step-00000002.slift");
  Checkpointer checkpoints(folder.path(), {.keep = 1, .background = true});
  checkpoints.save(progress(1), 1);
  checkpoints.save(progress(2), 2);
  EXPECT_THAT(ERROR_OF(io, checkpoints.save(progress(3), 3)), HasSubstr("step-00000002.slift"));
  EXPECT_THAT(checkpoints.steps(), ElementsAre(1));
  EXPECT_THAT(ERROR_OF(io, save_steps(folder, {2}, {.background = true})),
              HasSubstr("the background save"));
  checkpoints.save(progress(3), 3);
  checkpoints.wait();
  EXPECT_THAT(checkpoints.steps(), ElementsAre(3));
  EXPECT_TRUE(fs::is_directory(folder / "step-00000002.slift"));
}

TEST(Checkpointer, AForkedChildDoesNotWaitForItsParentsSave) {
  const TempFolder folder;
  Checkpointer checkpoints(folder.path(), {.background = true});
  checkpoints.save(progress(1, 1 << 20), 1);
  EXPECT_EQ(in_child([&] { return checkpoints.close(), true; }), 0);
  Progress state;
  EXPECT_EQ(checkpoints.restore(state), 1);
}

/// Writes a byte to `pulse` for each step.
std::vector<std::uint64_t> train(const fs::path& folder, bool background, int pulse = -1) {
  std::vector<std::uint64_t> weights(1 << 15);
  sealift::Sampler sampler(50, {.batch_size = 4, .seed = 7});
  auto state = sealift::bundle("weights", weights, "sampler", sampler);
  Checkpointer checkpoints(folder, {.keep = 1, .every_steps = 2, .background = background});
  std::int64_t step = checkpoints.restore(state);
  while (sampler.epoch() < 8) {
    for (auto batch = sampler.next(); !batch.empty(); batch = sampler.next()) {
      for (std::uint64_t& weight : weights) weight = 31 * weight + std::uint64_t(batch.back());
      if (pulse >= 0 && ::write(pulse, "", 1) != 1) ::_exit(1);
      checkpoints.save_if_due(state, ++step);
    }
  }
  return weights;
}

TEST(Checkpointer, ARunThatIsKilledAtRandomEndsAsAnUnbrokenOne) {
  const TempFolder folder;
  std::minstd_rand random(1);
  for (int life = 0; life < 16; ++life) {
    int ends[2];
    ASSERT_EQ(::pipe(ends), 0);
    const pid_t child = ::fork();
    if (child == 0) ::_exit(train(folder / "killed", life % 2 == 0, ends[1]).empty() ? 1 : 0);
    ::close(ends[1]);
    char byte = 0;
    for (auto left = 1 + random() % 6; left > 0 && ::read(ends[0], &byte, 1) == 1;) --left;
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 1500));
    ::kill(child, SIGKILL);
    int status = 0;
    ::waitpid(child, &status, 0);
    ::close(ends[0]);
    ASSERT_TRUE(status == 0 || WTERMSIG(status) == SIGKILL);
  }
  EXPECT_THAT(Checkpointer(folder / "killed").steps(), Not(IsEmpty()));
  EXPECT_TRUE(train(folder / "killed", true) == train(folder / "unbroken", false));
}

TEST(Sampler, GivesAFixedOrderThatRanksShareEvenly) {
  sealift::Sampler whole(7, {.batch_size = 7, .seed = 3});
  EXPECT_THAT(whole.next(), ElementsAre(4, 0, 3, 1, 2, 6, 5));
  EXPECT_THAT(whole.next(), IsEmpty());
  EXPECT_THAT(whole.next(), Not(ElementsAre(4, 0, 3, 1, 2, 6, 5)));
  sealift::Sampler second(7, {.batch_size = 3, .shuffle = false, .rank = 1, .ranks = 2});
  EXPECT_THAT(second.next(), ElementsAre(1, 3, 5));
  EXPECT_THAT(second.next(), ElementsAre(0));
  EXPECT_THAT(sealift::Sampler(2, {.batch_size = 3, .drop_last = true}).next(), IsEmpty());
  EXPECT_THAT(ERROR_OF(mismatch, sealift::restore(second, sealift::serialize(whole))),
              HasSubstr("the saved one had 7 for 1"));
}

// Several ranks

/// Runs `body` for three ranks on threads, and returns how often they had to agree.
int on_ranks(const fs::path& folder, CheckpointOptions options,
             const std::function<void(Checkpointer&, int rank)>& body) {
  constexpr unsigned count = 3;
  std::barrier<> barrier(count);
  std::array<Steps, count> offers;
  int rounds = 0;
  options.quiet = true;
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (unsigned rank = 0; rank < count; ++rank) {
    options.ranks = {rank, count, [&, rank](std::span<std::int64_t> values) {
                       offers[rank].assign(values.begin(), values.end());
                       if (rank == 0) ++rounds;
                       barrier.arrive_and_wait();
                       for (const Steps& offer : offers)
                         std::ranges::transform(values, offer, values.begin(), std::ranges::min);
                       barrier.arrive_and_wait();
                     }};
    threads.emplace_back([&, options, rank] {
      Checkpointer checkpoints(folder, options);
      body(checkpoints, static_cast<int>(rank));
    });
  }
  for (std::thread& thread : threads) thread.join();
  return rounds;
}

void save_on_ranks(const TempFolder& folder, const Steps& steps, std::size_t keep = 3) {
  on_ranks(folder.path(), {.keep = keep, .background = true}, [&](Checkpointer& own, int rank) {
    for (const std::int64_t step : steps) own.save(progress(step + rank), step);
    own.wait();
  });
}

TEST(Ranks, AllFallBackToTheStepThatIsWholeOnEachAndNeverMixTwoRuns) {
  const TempFolder folder;
  save_on_ranks(folder, {5, 10, 20, 30});
  fs::remove(folder / "step-00000030.rank-2-of-3.slift");
  damage(folder / "step-00000020.rank-1-of-3.slift");
  on_ranks(folder.path(), {}, [](Checkpointer& own, int rank) {
    Progress state;
    EXPECT_EQ(own.restore(state), 10);
    EXPECT_EQ(state, progress(10 + rank));
    EXPECT_EQ(own.skipped().at(0).reason, "rank 2 has no file");
    EXPECT_THAT(own.skipped().at(1).reason, HasSubstr(rank == 1 ? "checksum" : "rank 1"));
    own.save(state, 15);
    EXPECT_THAT(own.steps(), ElementsAre(10, 15));
  });
  Progress state;
  EXPECT_THAT(ERROR_OF(mismatch, Checkpointer(folder.path()).restore(state)),
              HasSubstr("3 rank(s), but this one has 1"));
}

TEST(Ranks, AnUnfinishedFirstSaveStartsAfreshButALostFileDoesNot) {
  const TempFolder first;
  save_on_ranks(first, {20}, 1);
  fs::remove(first / "step-00000020.rank-0-of-3.slift");
  on_ranks(first.path(), {}, [](Checkpointer& own, int) {
    EXPECT_EQ(own.restore(Progress()), 0);
    own.save(progress(1), 1);
    EXPECT_THAT(own.steps(), ElementsAre(1));
  });
  const TempFolder later;
  save_on_ranks(later, {10, 20}, 1);
  fs::remove(later / "step-00000020.rank-0-of-3.slift");
  on_ranks(later.path(), {}, [](Checkpointer& own, int) {
    EXPECT_THAT(ERROR_OF(damaged, own.restore(Progress())), HasSubstr("rank 0 has no file"));
  });
}

TEST(Ranks, AFailureOnOneIsThrownOnAllAndItsStepNeverCounts) {
  for (const bool background : {false, true}) {
    const TempFolder folder;
    obstruct(folder / "step-00000002.rank-1-of-3.slift");
    on_ranks(folder.path(), {.keep = 2, .background = background}, [](Checkpointer& own, int rank) {
      own.save(progress(1), 1);
      EXPECT_THAT(error_of(rank == 1 ? ErrorKind::io : ErrorKind::invalid,
                           [&] { own.save(progress(2), 2), own.wait(); }),
                  HasSubstr(rank == 1 ? "step-00000002" : "failed on rank 1"));
      EXPECT_THAT(ERROR_OF(invalid, own.save(progress(3), 3 + rank)), HasSubstr("from 3 to 5"));
      own.save(progress(3), 3);
      own.wait();
      EXPECT_THAT(own.steps(), ElementsAre(1, 3));
      error_of(rank == 2 ? ErrorKind::mismatch : ErrorKind::invalid, [&] {
        rank == 2 ? own.restore(sealift::bundle("other", 0)) : own.restore(Progress());
      });
    });
  }
}

TEST(Ranks, TheFastestClockDecidesForAllWithoutAVoteAtEachStep) {
  const TempFolder folder;
  static thread_local double now = 0;
  const CheckpointOptions options{.every_seconds = 300, .clock = [] { return now; }};
  const int rounds = on_ranks(folder.path(), options, [](Checkpointer& own, int rank) {
    for (std::int64_t step = 1; step <= 250; ++step) {
      now += 1 + rank;
      own.save_if_due(progress(step), step);
    }
    EXPECT_THAT(own.steps(), ElementsAre(100, 200));
  });
  EXPECT_LT(rounds, 50);
}

}  // namespace checkpointer_test
