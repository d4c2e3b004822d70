// Sizes in a message are claims, and a false one must cost no memory.
#include <sys/resource.h>

#include <support/forge.hpp>
#include <support/support.hpp>

namespace claims_test {

using namespace sealift::core;
using sealift::HostTensor;

constexpr u64 gib = u64{1} << 30;
constexpr u64 little = 16 << 20;
constexpr const char* codecs[] = {"none", "zstd", "float"};
/// Far above `little`, and the same on every machine.
const sealift::ReadOptions generous{.threads = 2, .max_bytes = 4 * gib};

/// Runs `action`, which may touch little memory, and reserve no more than `address_space`.
void expect_frugal(u64 address_space, const std::function<void()>& action) {
  if (!is_memory_measurable) return action();
  rlimit before{};
  ::getrlimit(RLIMIT_AS, &before);
  const rlimit limit{std::min<rlim_t>(before.rlim_cur, memory_use("VmSize") + address_space),
                     before.rlim_max};
  ::setrlimit(RLIMIT_AS, &limit);
  EXPECT_LT(peak_growth(action), little);
  ::setrlimit(RLIMIT_AS, &before);
}

struct Refusal {
  ErrorKind kind;
  const char* words;
};

constexpr Refusal cut_short{ErrorKind::damaged, "cut short"};
constexpr Refusal over_budget{ErrorKind::limit, "max_bytes"};
constexpr Refusal bad_chunk{ErrorKind::damaged, "tensor is damaged"};

/// A stream's length is unknown, so a claim within max_bytes gets pages, which stay untouched.
template <class T>
void expect_refused(const std::string& message, Refusal sized, Refusal streamed,
                    const sealift::ReadOptions& options = generous) {
  const auto expect = [&](auto&& from, Refusal refusal, u64 address_space) {
    expect_frugal(address_space, [&] {
      T target{};
      EXPECT_THAT(error_of(refusal.kind,
                           [&] {
                             if constexpr (std::is_same_v<T, std::map<std::string, HostTensor>>) {
                               sealift::restore(target, from, options);  // It takes safetensors.
                             } else {
                               target = sealift::deserialize<T>(from, options);
                             }
                           }),
                  HasSubstr(refusal.words));
    });
  };
  expect(std::span(message), sized, little);
  expect(std::istringstream(message), streamed,
         streamed.words == cut_short.words ? options.max_bytes : little);
}

Value tensor_on(Builder& builder, Value buffer, Rows<i64> shape, Rows<i64> strides,
                std::string_view dtype = "uint8") {
  const TensorEntry entry{0, buffer.index(), builder.intern(dtype), 0, no_index, 0, 1, 0};
  return {Tag::tensor, builder.add_tensor(entry, shape, strides)};
}

Value as_tensor(Builder& builder, Value buffer) {
  return tensor_on(builder, buffer, {}, {});
}

Value as_text(Builder& builder, Value buffer) {
  const auto node = builder.open();
  builder.push(buffer);
  return builder.close(node, Kind::text);
}

Value as_rows(Builder& builder, Value buffer) {
  const auto node = builder.open();
  builder.push(Column{Number::uint8, 0}.value());
  builder.push({Tag::integer, 1});
  builder.push(buffer);
  return builder.close(node, Kind::packed);
}

/// A message with one buffer of `size` bytes, for which it has only `stored`.
std::string claiming(u64 size, const std::function<Value(Builder&, Value)>& use,
                     std::string_view codec, const std::string& stored = "a few bytes") {
  Builder builder;
  builder.set_root(use(builder, builder.add_buffer(size, {}, 0, builder.intern("cpu"))));
  return forge::message_of(forge::manifest_of(builder.graph()), {stored}, codec);
}

/// Without its last buffer's bytes, so that a stream ends where they should start.
std::string without_buffer(const std::string& message) {
  return message.substr(0, message.find("a few bytes"));
}

TEST(Claims, AHugeManifestIsRefusedBeforeAllocating) {
  constexpr Refusal impossible{ErrorKind::damaged, "impossible manifest"};
  for (const char* codec : codecs) {
    const std::string largest = forge::raw(make_preamble(max_manifest_size, codec, true));
    expect_refused<int>(largest, cut_short, cut_short);
    expect_refused<int>(largest, cut_short, over_budget, {.max_bytes = gib});
    expect_refused<int>(forge::raw(make_preamble(~u64{0}, codec, true)), impossible, impossible);
  }
}

TEST(Claims, AHugeTensorTextOrArrayIsRefusedBeforeAllocating) {
  for (const char* codec : codecs) {
    for (const u64 size : {2 * gib, u64{1} << 60, ~u64{0}}) {
      SCOPED_TRACE(testing::Message() << codec << ' ' << size);
      const Refusal streamed = size < generous.max_bytes ? cut_short : over_budget;
      const auto message = [&](auto use) { return without_buffer(claiming(size, use, codec)); };
      expect_refused<HostTensor>(message(as_tensor), cut_short, streamed);
      expect_refused<std::string>(message(as_text), cut_short, streamed);
      expect_refused<std::vector<u8>>(message(as_rows), cut_short, streamed);
    }
  }
}

TEST(Claims, AWholeIndexDoesNotVouchForAHugeBuffer) {
  for (const char* codec : codecs) {
    expect_refused<HostTensor>(claiming(u64{1} << 60, as_tensor, codec), cut_short, over_budget);
  }
}

TEST(Claims, TextOrAnArrayBehindAGpuTensorInAStreamIsNotFilledBeforeItArrives) {
  const auto message = [](Value (*use)(Builder&, Value)) {
    Builder builder;
    const auto pair = builder.open();
    const Value tensor = as_tensor(builder, builder.add_buffer(1, {}, 0, builder.intern("cuda:0")));
    builder.push(use(builder, builder.add_buffer(gib, {}, 0, builder.intern("cpu"))));
    builder.push(tensor);
    builder.set_root(builder.close(pair, Kind::tuple));
    return forge::message_of(forge::manifest_of(builder.graph()), {"x"});
  };
  expect_refused<std::pair<std::string, HostTensor>>(message(as_text), cut_short, cut_short);
  expect_refused<std::pair<std::vector<u8>, HostTensor>>(message(as_rows), cut_short, cut_short);
}

TEST(Claims, AChunkCannotBeStoredLargerThanItIs) {
  for (const char* codec : codecs) {
    std::string message = bytes_of(1, {.codec = codec});
    message.replace(sizeof(Preamble) + offsetof(ChunkHeader, stored_size), 8, forge::raw(gib));
    constexpr Refusal impossible{ErrorKind::damaged, "its size is impossible"};
    expect_refused<int>(message, impossible, impossible);
  }
}

TEST(Claims, AZstdFramesContentSizeAndWindowAreNotBelieved) {
  const std::string magic_number = "\x28\xb5\x2f\xfd";
  const std::string block("\x43\x1f\0x", 4);  // The last: 1000 times 'x'.
  const auto messages = [&](const std::string& header) {
    const std::string frame = magic_number + header + block;
    const std::string plane = std::string("\0\x0b", 2) + forge::raw(frame.size()).substr(0, 3);
    return std::array{claiming(1000, as_tensor, "zstd", frame),
                      claiming(1000, as_tensor, "float", plane + frame)};
  };
  for (const std::string& message : messages("\xe0" + forge::raw(u64{1000})))
    EXPECT_EQ(sealift::deserialize<HostTensor>(message).data()[999], std::byte{'x'});
  for (const std::string& message : messages("\xe0" + forge::raw(u64{1} << 40)))
    expect_refused<HostTensor>(message, bad_chunk, bad_chunk);
  for (const std::string& message : messages({"\0\xff", 2}))  // A window of 3.75 TiB.
    expect_refused<HostTensor>(message, bad_chunk, bad_chunk);
  for (const std::string& message : messages({"\0\xa0", 2})) {  // One of 1 GiB is legal.
    expect_frugal(little, [&] {
      EXPECT_EQ(sealift::deserialize<HostTensor>(message).data()[999], std::byte{'x'});
    });
  }
}

TEST(Claims, AShapeOrRankBeyondTheMessageIsRefused) {
  constexpr Refusal bad_tensor{ErrorKind::damaged, "bad tensor"};
  const auto expect_bad = [&](std::vector<i64> shape, i64 stride, u16 rank) {
    const std::vector<i64> strides(shape.size(), stride);
    const auto use = [&](Builder& builder, Value buffer) {
      const Value tensor =
          tensor_on(builder, buffer, {shape.data(), shape.size()}, {strides.data(), shape.size()});
      builder.tensor(tensor.index()).rank = rank;
      return tensor;
    };
    for (const char* codec : codecs)
      expect_refused<HostTensor>(claiming(11, use, codec), bad_tensor, bad_tensor);
  };
  expect_bad({12}, 1, 1);
  expect_bad({i64{1} << 40}, 1, 1);
  expect_bad({i64{1} << 32, i64{1} << 32}, 0, 2);
  expect_bad({5}, i64{1} << 62, 1);
  expect_bad({1}, 1, 0xFFFF);
}

TEST(Claims, NarrowRowsAreChargedAtTheWidthThatTheyAreReadAs) {
  const std::string message = bytes_of(std::vector<u8>(1 << 20), {.codec = "zstd"});
  expect_refused<std::vector<std::array<double, 4096>>>(message, over_budget, over_budget);
}

TEST(Claims, TheDensestMessageIsRefusedByMaxBytesBeforeItExpands) {
  const std::string zeros("\0\0\0", 3);  // A float chunk of one plane, with one leaf.
  const std::vector<std::string> chunks(gib / chunk_size, zeros);
  Builder builder;
  builder.set_root(as_text(builder, builder.add_buffer(gib, {}, 0, 0)));
  const std::string message =
      forge::message_of(forge::manifest_of(builder.graph()), chunks, "float");
  EXPECT_GT(gib / message.size(), 14'000U);
  expect_refused<std::string>(message, over_budget, over_budget, {.max_bytes = gib});
}

/// A small message with one tensor under 2^levels names, whose shape and dtype are long.
std::string with_shared_tensor(std::size_t rank, std::size_t dtype_size, int levels) {
  const std::vector<i64> zeros(rank);
  return forge::message_of(
      [&](Builder& builder) {
        const Value tensor = tensor_on(builder, {Tag::buffer, no_index}, {zeros.data(), rank},
                                       {zeros.data(), rank}, std::string(dtype_size, 'x'));
        return forge::doubled(builder, tensor, levels);
      },
      "zstd");
}

TEST(Claims, TheShapeAndDtypeOfASharedTensorCountAgainstMaxBytes) {
  using Tensors = std::vector<std::vector<std::vector<std::vector<HostTensor>>>>;
  const TempFolder folder;
  for (const auto& [rank, dtype_size] : {std::pair{20'000U, 1U}, {1U, 320'000U}}) {
    const std::string message = with_shared_tensor(rank, dtype_size, 4);
    expect_refused<Tensors>(message, over_budget, over_budget, {.max_bytes = 1 << 20});
    write_file(folder / "shared", message);
    EXPECT_THAT(ERROR_OF(limit, sealift::Archive(folder / "shared", {.max_bytes = 1 << 20})),
                HasSubstr("max_bytes"));
  }
}

TEST(Claims, ListingAWideSharedModuleCountsAsWork) {
  const TempFolder folder;
  write_file(folder / "shared", forge::message_of([](Builder& builder) {
               const std::vector<u32> fields(1000, builder.intern("x"));
               const auto node = builder.open();
               for (std::size_t i = 0; i < fields.size(); ++i) builder.push({});
               const u32 type = builder.type(0, 1, {fields.data(), fields.size()});
               return forge::doubled(builder, builder.close(node, Kind::module, type), 14);
             }));
  EXPECT_THAT(ERROR_OF(limit, sealift::Archive(folder / "shared")), HasSubstr("too many names"));
}

TEST(Claims, AHugeSafetensorsHeaderOrTensorIsRefusedBeforeAllocating) {
  using Weights = std::map<std::string, HostTensor>;
  constexpr Refusal too_long{ErrorKind::limit, "header claims"};
  expect_refused<Weights>(forge::raw(u64{1} << 40) + "{}", too_long, too_long);
  expect_refused<Weights>(forge::raw(safetensors::max_header_size) + "{}", cut_short, cut_short);
  const auto file = [](u64 size) {
    const std::string json =
        text({R"({"w":{"dtype":"U8","shape":[)", size, R"(],"data_offsets":[0,)", size, "]}}"});
    return forge::raw(json.size()) + json;
  };
  expect_refused<Weights>(file(gib), cut_short, cut_short);
  expect_refused<Weights>(file(gib), cut_short, over_budget, {.max_bytes = gib});
  expect_refused<Weights>(file(u64{1} << 60), cut_short, {ErrorKind::limit, "machine's memory"});
}

}  // namespace claims_test
