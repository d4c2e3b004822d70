#include <sys/socket.h>

#include <mutex>
#include <set>
#include <support/support.hpp>

namespace pipeline_test {

using sealift::HostTensor;
using Tensors = std::vector<HostTensor>;

struct Pair {
  HostTensor first = noise(150, 1, 4);
  HostTensor second = noise(70, 2);
};

Tensors mixed_sizes() {
  Tensors tensors;
  unsigned seed = 0;
  for (const int size :
       {0, 1, 63, 64, 65535, 65536, 524287, 524288, 524289, 9'000'001, 5, 3'000'000}) {
    ++seed;
    tensors.push_back(noise(size, seed, seed % 2 == 0 ? 8 : 256));
  }
  return tensors;
}

bool same(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, {}, contents, contents);
}

std::string joined(const sealift::Message& message) {
  std::string bytes;
  for (const auto frame : message.frames())
    bytes.append(reinterpret_cast<const char*>(frame.data()), frame.size());
  return bytes;
}

/// Halves data whose bytes are below 16, and notes who calls it.
struct Nibbles final : sealift::Codec {
  struct Log {
    std::mutex mutex;
    std::set<std::thread::id> threads;
    std::set<std::string, std::less<>> dtypes;
  };

  explicit Nibbles(Log* to) : log(to) {
    const std::scoped_lock lock(log->mutex);
    log->threads.insert(std::this_thread::get_id());
  }

  std::size_t encode(std::span<const std::byte> in, std::span<std::byte> out,
                     std::string_view dtype) override {
    {
      const std::scoped_lock lock(log->mutex);
      log->dtypes.emplace(dtype);
    }
    if (in.size() % 2 != 0 || std::ranges::max(in) > std::byte{15}) return 0;
    for (std::size_t i = 0; i < in.size() / 2; ++i) out[i] = in[2 * i] | in[2 * i + 1] << 4;
    return in.size() / 2;
  }

  void decode(std::span<const std::byte> in, std::span<std::byte> out) override {
    if (out.size() != 2 * in.size()) throw std::runtime_error("odd nibbles");
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = in[i / 2] >> (i % 2 * 4) & std::byte{15};
  }

  Log* log;
};

TEST(Pipeline, EverySizeArrivesByEveryRoute) {
  const Tensors tensors = mixed_sizes();
  by_every_route<Tensors>(tensors, [&](const Tensors& back) { EXPECT_TRUE(same(tensors, back)); });
}

TEST(Pipeline, EveryWriterAndThreadCountGivesTheSameBytes) {
  const Tensors tensors = mixed_sizes();
  const TempFolder folder;
  for (const char* codec : {"none", "zstd"}) {
    const std::string expected = bytes_of(tensors, {.codec = codec, .threads = 1});
    for (const unsigned threads : {1U, 2U, 7U}) {
      const sealift::WriteOptions options{.codec = codec, .threads = threads};
      std::ostringstream stream;
      EXPECT_EQ(sealift::serialize(tensors, stream, options), expected.size());
      sealift::save(tensors, folder / "file", options);
      EXPECT_TRUE(bytes_of(tensors, options) == expected);
      EXPECT_TRUE(joined(sealift::serialize(tensors, options)) == expected);
      EXPECT_TRUE(stream.str() == expected);
      EXPECT_TRUE(read_file(folder / "file") == expected);
      EXPECT_TRUE(same(tensors, sealift::deserialize<Tensors>(expected, {.threads = threads})));
      EXPECT_TRUE(same(tensors, sealift::deserialize<Tensors>(std::istringstream(expected),
                                                              {.threads = threads})));
    }
  }
}

TEST(Pipeline, DamageNamesTheTensor) {
  const Pair pair{noise(3'000'000, 1), noise(3'000'000, 2)};
  const TempFolder folder;
  for (const char* codec : {"none", "zstd"}) {
    std::string message = bytes_of(pair, {.codec = codec});
    const std::string cut = message.substr(0, 4'000'000);
    message[4'000'000] ^= 1;
    for (const std::string& bad : {message, cut}) {
      write_file(folder / "bad", bad);
      EXPECT_THAT(ERROR_OF(damaged, sealift::load<Pair>(folder / "bad", {.mmap = true})),
                  HasSubstr("tensor 'second'"));
      EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<Pair>(bad)), HasSubstr("tensor 'second'"));
      EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<Pair>(std::istringstream(bad))),
                  HasSubstr("tensor 'second'"));
    }
  }
}

TEST(Pipeline, ChecksCanBeTurnedOffOnEitherSide) {
  const HostTensor tensor = noise(1000);
  for (const bool checksum : {false, true}) {
    std::string message = bytes_of(tensor, {.checksum = checksum});
    message[message.find(contents(tensor))] ^= 1;
    const sealift::ReadOptions options{.verify = !checksum};
    EXPECT_EQ(*sealift::deserialize<HostTensor>(message, options).data(),
              *tensor.data() ^ std::byte{1});
    EXPECT_EQ(*sealift::deserialize<HostTensor>(std::istringstream(message), options).data(),
              *tensor.data() ^ std::byte{1});
  }
}

TEST(Pipeline, FramesBorrowLargeTensorsAndKeepThemAlive) {
  HostTensor tensor = noise(1'000'000);
  const std::string expected(contents(tensor));
  const sealift::Message message = sealift::serialize(tensor);
  EXPECT_EQ(message.frames()[1].data(), tensor.data());
  const std::weak_ptr<std::byte> storage = std::exchange(tensor, {}).storage;
  EXPECT_FALSE(storage.expired());
  EXPECT_TRUE(contents(sealift::deserialize<HostTensor>(message)) == expected);
}

TEST(Pipeline, ATensorThatChangesWhileItsFramesWaitIsRefused) {
  const HostTensor tensor = noise(1'000'000);
  const sealift::Message message = sealift::serialize(tensor);
  tensor.data()[777] ^= std::byte{1};
  EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<HostTensor>(message)),
              HasSubstr("changed after"));
}

TEST(Pipeline, FramesDoNotDependOnAVectorThatTheyCannotKeepAlive) {
  std::vector<float> values(100'000, 1);
  const sealift::Message message = sealift::serialize(values);
  std::ranges::fill(values, 2);
  EXPECT_EQ(sealift::deserialize<std::vector<float>>(message), std::vector<float>(100'000, 1));
}

TEST(Pipeline, TenThousandSmallTensorsShareAFrame) {
  Tensors tensors;
  for (unsigned i = 1; i <= 10000; ++i) tensors.push_back(noise(500, i));
  const sealift::Message message = sealift::serialize(tensors);
  EXPECT_EQ(message.frames().size(), 1U);
  EXPECT_TRUE(same(tensors, sealift::deserialize<Tensors>(message)));
}

TEST(Pipeline, FramesMayBeCutAnywhereAndGiveIndependentResults) {
  const Tensors tensors = mixed_sizes();
  const std::string shifted = "x" + bytes_of(tensors);
  std::vector<std::string_view> frames{{}};
  for (std::size_t at = 1, size = 1; at < shifted.size(); at += size, size += size / 2 + 1) {
    frames.push_back(std::string_view(shifted).substr(at, size));
  }
  const auto first = sealift::deserialize<Tensors>(frames);
  first.back().data()[0] ^= std::byte{1};
  EXPECT_TRUE(same(tensors, sealift::deserialize<Tensors>(frames)));
}

TEST(Pipeline, OnlyFramesThatAreMovedInAreAdopted) {
  auto frames = copy_frames(sealift::serialize(noise(1'000'000)));
  const std::byte* received = frames[1].data();
  EXPECT_NE(sealift::deserialize<HostTensor>(frames).data(), received);
  const auto adopted = sealift::deserialize<HostTensor>(std::move(frames));
  EXPECT_EQ(adopted.data(), received);
  EXPECT_TRUE(contents(adopted) == contents(noise(1'000'000)));
}

TEST(Pipeline, AStreamCarriesMessageAfterMessageThenEnds) {
  int ends[2];
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  for (const int end : ends) ::fcntl(end, F_SETFL, O_NONBLOCK);
  const Tensors tensors = mixed_sizes();
  std::thread writer([&] {
    sealift::serialize(tensors, sealift::Descriptor{ends[1]}, {.codec = "zstd"});
    sealift::serialize(tensors, sealift::Descriptor{ends[1]});
    sealift::serialize(42, sealift::Descriptor{ends[1]});
    ::close(ends[1]);
  });
  const sealift::Descriptor from{ends[0]};
  EXPECT_TRUE(same(tensors, sealift::deserialize<Tensors>(from)));
  EXPECT_THAT(ERROR_OF(mismatch, sealift::deserialize<int>(from)), HasSubstr("expected int32"));
  EXPECT_EQ(sealift::deserialize<int>(from), 42);
  ERROR_OF(end_of_stream, sealift::deserialize<int>(from));
  writer.join();
  ::close(ends[0]);
}

TEST(Pipeline, AClosedPipeIsAnErrorAndNotASignal) {
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  ::close(ends[0]);
  EXPECT_THAT(ERROR_OF(io, sealift::serialize(mixed_sizes(), sealift::Descriptor{ends[1]})),
              HasSubstr("Broken pipe"));
  ::close(ends[1]);
}

TEST(Pipeline, ZstdShrinksTensorsAndStructureAndBarelyGrowsNoise) {
  const sealift::WriteOptions zstd{.codec = "zstd"};
  EXPECT_LT(bytes_of(noise(2'000'000, 1, 4), zstd).size(), 700'000U);
  EXPECT_LT(bytes_of(noise(2'000'000), zstd).size(), 2'001'000U);
  const std::vector<std::string> words(100'000, "a repeated word");
  const std::string message = bytes_of(words, zstd);
  EXPECT_LT(message.size(), bytes_of(words).size() / 4);
  EXPECT_EQ(sealift::deserialize<std::vector<std::string>>(message), words);
}

TEST(Pipeline, AUsersCodecWorksAndAReaderWithoutItNamesIt) {
  Nibbles::Log log;
  sealift::Registry registry;
  registry.add_codec<Nibbles>("nibbles", &log);
  const HostTensor tensor = noise(100'000, 1, 16);
  const std::string message = bytes_of(tensor, {.codec = "nibbles", .registry = &registry});
  EXPECT_LT(message.size(), 51'000U);
  EXPECT_THAT(log.dtypes, ElementsAre("", "uint8"));
  EXPECT_TRUE(contents(sealift::deserialize<HostTensor>(message, {.registry = &registry})) ==
              contents(tensor));
  EXPECT_THAT(ERROR_OF(unsupported, sealift::deserialize<HostTensor>(message)),
              HasSubstr("no codec named 'nibbles'"));
  EXPECT_THAT(ERROR_OF(invalid, registry.add_codec<Nibbles>("none", &log)),
              HasSubstr("cannot be 'none'"));
}

TEST(Pipeline, OnlyLargeMessagesStartThreadsAndOnlyOnAllowedCpus) {
  const auto threads_used = [](std::int64_t size, unsigned threads) {
    Nibbles::Log log;
    sealift::Registry registry;
    registry.add_codec<Nibbles>("nibbles", &log);
    bytes_of(noise(size, 1, 16), {.codec = "nibbles", .threads = threads, .registry = &registry});
    return log.threads.size();
  };
  EXPECT_EQ(threads_used(500'000, 8), 1U);
  EXPECT_EQ(threads_used(8'000'000, 3), 3U);
#ifdef __linux__
  EXPECT_EQ(in_child([&] {
              cpu_set_t one;
              CPU_ZERO(&one);
              CPU_SET(static_cast<unsigned>(::sched_getcpu()), &one);
              return ::sched_setaffinity(0, sizeof one, &one) == 0 &&
                     threads_used(8'000'000, 0) == 1;
            }),
            0);
#endif
}

TEST(Pipeline, WorksFromManyThreadsAndAfterFork) {
  const Tensors tensors = mixed_sizes();
  const std::string expected = bytes_of(tensors);
  const auto works = [&] {
    return bytes_of(tensors, {.threads = 3}) == expected &&
           same(tensors, sealift::deserialize<Tensors>(expected, {.threads = 3}));
  };
  std::vector<std::thread> threads(4);
  for (auto& thread : threads) thread = std::thread([&] { EXPECT_TRUE(works()); });
#if !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)  // Their allocators can deadlock.
  EXPECT_EQ(in_child(works), 0);
#endif
  for (auto& thread : threads) thread.join();
}

TEST(Pipeline, MaxBytesBoundsTheWholeLoad) {
  const std::string message =
      bytes_of(Tensors{noise(600'000, 1, 1), noise(600'000, 2, 1)}, {.codec = "zstd"});
  EXPECT_THAT(ERROR_OF(limit, sealift::deserialize<Tensors>(message, {.max_bytes = 1'000'000})),
              HasSubstr("1000000 bytes"));
  EXPECT_EQ(sealift::deserialize<Tensors>(message, {.max_bytes = 1'300'000}).size(), 2U);
}

TEST(Pipeline, OneTensorIsKeptAndTheRestAreFreed) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  Tensors tensors;
  for (unsigned i = 1; i <= 40; ++i) tensors.push_back(noise(2'500'000, i));
  const sealift::Message message = sealift::serialize(tensors);
  const std::size_t before = memory_use("VmRSS");
  const HostTensor kept = sealift::deserialize<Tensors>(message)[20];
  EXPECT_LT(memory_use("VmRSS"), before + 10'000'000);
  EXPECT_TRUE(contents(kept) == contents(tensors[20]));
}

}  // namespace pipeline_test
