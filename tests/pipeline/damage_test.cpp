#include <support/support.hpp>

namespace damage_test {

using sealift::HostTensor;

struct State {
  std::int64_t step = 0;
  HostTensor weights;
  std::vector<std::int16_t> counts;
};

/// Floats with two random bits each, which every codec shrinks.
State make_state(std::int64_t floats, unsigned seed) {
  HostTensor weights = noise(4 * floats, seed, 4);
  for (std::int64_t i = 0; i < 4 * floats; ++i) {
    if (i % 4 != 3) weights.data()[i] = std::byte{0};
  }
  weights = {"float32", 4, {floats}, {1}, weights.storage, 0};
  return {seed, weights, std::vector<std::int16_t>(65, static_cast<std::int16_t>(seed))};
}

std::string_view weights_of(const State& state) {
  return {contents(state.weights).data(), 4 * contents(state.weights).size()};
}

bool same(const State& a, const State& b) {
  return a.step == b.step && a.counts == b.counts && weights_of(a) == weights_of(b);
}

class Damage : public testing::TestWithParam<const char*> {
 protected:
  struct Reader {
    const char* name;
    std::function<State()> read;
  };

  void start(std::int64_t floats) {
    const State state = make_state(floats, 1);
    untouched = make_state(floats, 2);
    target = make_state(floats, 2);
    message = bytes_of(state, {.codec = GetParam()});
    weights_at = message.find(weights_of(state));
    ASSERT_EQ(weights_at == std::string::npos, std::string_view(GetParam()) != "none");
    offer(message);
    for (const Reader& reader : readers) ASSERT_TRUE(same(reader.read(), state)) << reader.name;
    target = make_state(floats, 2);
  }

  void offer(const std::string& bytes) {
    input = bytes;
    ASSERT_EQ(::pwrite(file.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    ASSERT_EQ(::ftruncate(file.get(), std::ssize(bytes)), 0);
  }

  void expect_refused(const std::string& bytes, const char* words) {
    offer(bytes);
    for (const Reader& reader : readers) {
      SCOPED_TRACE(reader.name);
      const bool has_ended = bytes.empty() && std::string_view(reader.name).ends_with("stream");
      const auto kind = has_ended ? ErrorKind::end_of_stream : ErrorKind::damaged;
      EXPECT_THAT(error_of(kind, reader.read), HasSubstr(words));
      EXPECT_TRUE(same(target, untouched));
    }
  }

  /// Flips each bit of the byte at `at`, and then cuts the message there.
  void damage(std::size_t at) {
    SCOPED_TRACE(testing::Message() << "byte " << at << " of " << message.size());
    for (std::size_t bit = 0; bit < 8; ++bit) {
      std::string flipped = message;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      expect_refused(flipped, "");
    }
    expect_refused(message.substr(0, at), at == 0 ? "" : "cut short");
  }

  std::vector<std::string_view> frames() const {
    std::vector<std::string_view> pieces;
    for (std::size_t at = 0, size = 1; at < input.size(); at += size, size *= 3)
      pieces.push_back(std::string_view(input).substr(at, size));
    return pieces;
  }

  std::vector<sealift::Bytes> owned_frames() const {
    std::vector<sealift::Bytes> owned;
    std::memcpy(owned.emplace_back(input.size()).data(), input.data(), input.size());
    return owned;
  }

  sealift::Descriptor rewound() const {
    ::lseek(file.get(), 0, SEEK_SET);
    return {file.get()};
  }

  State read_archive() const {
    sealift::Archive archive(path);
    return {archive.read<std::int64_t>("step"), archive.read<HostTensor>("weights"),
            archive.read<std::vector<std::int16_t>>("counts")};
  }

  const TempFolder folder;
  const fs::path path = folder / "message";
  const sealift::core::system::OwnedFd file{::open(path.c_str(), O_RDWR | O_CREAT, 0600)};
  std::string message;
  std::size_t weights_at = 0;
  std::string input;
  State target;
  State untouched;
  const std::vector<Reader> readers{
      {"bytes", [this] { return sealift::deserialize<State>(input); }},
      {"frames", [this] { return sealift::deserialize<State>(frames()); }},
      {"adopted frames", [this] { return sealift::deserialize<State>(owned_frames()); }},
      {"istream", [this] { return sealift::deserialize<State>(std::istringstream(input)); }},
      {"descriptor as a stream", [this] { return sealift::deserialize<State>(rewound()); }},
      {"file", [this] { return sealift::load<State>(path); }},
      {"mapped file", [this] { return sealift::load<State>(path, {.mmap = true}); }},
      {"archive", [this] { return read_archive(); }},
      {"restore from a file", [this] { return sealift::restore(target, path), target; }},
      {"restore from a stream", [this] { return sealift::restore(target, rewound()), target; }},
  };
};

TEST_P(Damage, EveryFlippedBitAndTruncationIsRefusedByEveryReader) {
  ASSERT_NO_FATAL_FAILURE(start(40));
  for (std::size_t at = 0; at < message.size() && !HasFailure(); ++at) damage(at);
  RecordProperty("bytes", static_cast<int>(message.size()));
}

TEST_P(Damage, IsFoundInATensorThatIsLargeEnoughToBeAdoptedOrMapped) {
  ASSERT_NO_FATAL_FAILURE(start(sealift::core::large_buffer / 4 + 1));
  // The end has the padding, the next buffer and the index.
  const std::size_t end = message.size() - 320;
  for (std::size_t at = 0; at < message.size() && !HasFailure(); at += at < end ? 1 : 5) {
    if (at >= end || at % 1021 == 0 || at == weights_at) damage(at);
  }
}

TEST_P(Damage, BytesAfterAMessageAreRefusedUnlessItIsInAStream) {
  ASSERT_NO_FATAL_FAILURE(start(40));
  offer(message + "tail");
  for (const Reader& reader : readers) {
    if (std::string_view(reader.name).ends_with("stream")) {
      EXPECT_EQ(reader.read().step, 1);
    } else {
      EXPECT_THAT(ERROR_OF(damaged, reader.read()), HasSubstr("4 bytes after the message"));
    }
  }
}

TEST_P(Damage, ASecondMessageInAFileIsNotTakenForDamageToTheFirst) {
  ASSERT_NO_FATAL_FAILURE(start(40));
  for (const unsigned seed : {1U, 2U}) {
    offer(message + bytes_of(make_state(40, seed), {.codec = GetParam()}));
    EXPECT_THAT(ERROR_OF(damaged, sealift::load<State>(path)), HasSubstr("as a stream"));
  }
}

INSTANTIATE_TEST_SUITE_P(, Damage, testing::Values("none", "zstd", "float"),
                         [](const auto& codec) { return codec.param; });

}  // namespace damage_test
