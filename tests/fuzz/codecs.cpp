// Decodes any bytes, and round-trips any data, with zstd and on each of this processor's
// instruction sets. An input is a byte of options, a size in 3 bytes, and then the bytes.
#include <algorithm>
#include <fuzz/target.hpp>
#include <memory>
#include <optional>
#include <random>
#include <sealift/codecs/float.hpp>

namespace fuzz::codecs {

using namespace sealift::core::planes;
using Bytes = std::vector<std::byte>;

enum Mode : unsigned { decode_float, decode_zstd, encode_repeated, encode_drawn };

constexpr const char* dtypes[] = {"",        "uint8",   "float8_e4m3fn", "bfloat16",
                                  "float32", "float64", "int16",         "int64"};

/// New each time, so that scratch memory is no larger than this input needs.
std::vector<std::unique_ptr<sealift::Codec>> float_codecs() {
  std::vector<std::unique_ptr<sealift::Codec>> all;
  for (u8 set = 0; set <= static_cast<u8>(InstructionSet::avx512); ++set) {
    if (const Kernels* kernels = kernels_for(InstructionSet{set}))
      all.push_back(std::make_unique<sealift::FloatCodec>(*kernels));
  }
  return all;
}

/// Different `filler`s expose output that is left unwritten.
std::optional<Bytes> decode(sealift::Codec& codec, const Bytes& stored, size_t size, int filler) {
  Bytes plain(size);
  std::memset(plain.data(), filler, size);
  try {
    codec.decode(stored, plain);
  } catch (const std::runtime_error&) {
    return {};
  }
  return plain;
}

/// Empty if the codec gives up.
Bytes encode(sealift::Codec& codec, const Bytes& plain, const char* dtype) {
  Bytes room(plain.size());
  const size_t size = codec.encode(plain, room, dtype);
  require(size <= room.size(), "a codec stays within its room");
  return {room.data(), room.data() + size};
}

bool same(const std::optional<Bytes>& a, const std::optional<Bytes>& b) {
  if (!a || !b) return !a && !b;
  return a->size() == b->size() &&
         (a->empty() || std::memcmp(a->data(), b->data(), a->size()) == 0);
}

/// `size` bytes made of the sample's 8-byte pieces, in order or drawn at random.
Bytes expand(const Bytes& sample, size_t size, bool drawn) {
  Bytes plain(size);
  std::minstd_rand random(1);
  const size_t pieces = (sample.size() + 7) / 8;
  for (size_t at = 0; at < size && pieces != 0; at += 8) {
    const size_t from = 8 * ((drawn ? random() : at / 8) % pieces);
    std::memcpy(&plain[at], &sample[from], std::min({size_t{8}, size - at, sample.size() - from}));
  }
  return plain;
}

void check_round_trip(const Bytes& plain, const char* dtype) {
  sealift::ZstdCodec zstd;
  const Bytes frame = encode(zstd, plain, dtype);
  require(frame.empty() || same(decode(zstd, frame, plain.size(), 0), plain), "zstd is lossless");
  std::optional<Bytes> first;
  for (const auto& codec : float_codecs()) {
    const Bytes stored = encode(*codec, plain, dtype);
    if (!first) first = stored;
    require(same(stored, first), "every instruction set writes the same bytes");
    require(stored.empty() || same(decode(*codec, stored, plain.size(), 0xEE), plain),
            "float is lossless");
  }
}

void run(std::string_view input) {
  const unsigned options = take_byte(input);
  size_t size = 0;
  for (const unsigned shift : {0U, 8U, 16U}) size |= take_byte(input) << shift;
  // Most values of the top byte give a small chunk, since those run faster.
  size = size < max_chunk ? size + 1 : size % 4096 + 1;
  const auto* start = reinterpret_cast<const std::byte*>(input.data());
  const Bytes bytes(start, start + input.size());
  const auto mode = static_cast<Mode>(options % 4);
  if (mode == decode_float) {
    const auto codecs = float_codecs();
    const auto portable = decode(*codecs[0], bytes, size, 0);
    for (size_t i = 1; i < codecs.size(); ++i) {
      require(same(decode(*codecs[i], bytes, size, 0xEE), portable),
              "every instruction set reads the same");
    }
  } else if (mode == decode_zstd) {
    sealift::ZstdCodec zstd;
    require(same(decode(zstd, bytes, size, 0), decode(zstd, bytes, size, 0xEE)),
            "zstd fills its output");
  } else {
    check_round_trip(expand(bytes, size, mode == encode_drawn), dtypes[options / 4 % 8]);
  }
}

std::string input_of(unsigned options, size_t size, const Bytes& bytes) {
  const size_t head = options | (size - 1) << 8;
  return std::string(reinterpret_cast<const char*>(&head), 4)
      .append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  std::mt19937 random(1);
  sealift::FloatCodec planes;
  sealift::ZstdCodec zstd;
  for (unsigned dtype = 0; dtype < std::size(dtypes); ++dtype) {
    for (unsigned kind = 0; kind < 4; ++kind) {
      // Skewed bytes as they are, among zeros, at a level for each row, and repeating.
      Bytes plain(kind == 2 ? 4096 : 1500);
      for (size_t i = 0; i < plain.size(); ++i) {
        const auto skewed = static_cast<size_t>(std::countr_zero(random()));
        const size_t values[] = {skewed, i / 8 % 5 == 0 ? skewed + 1 : 0, skewed + i / 512 * 9,
                                 i % 40 * 37};
        plain[i] = static_cast<std::byte>(values[kind]);
      }
      inputs.push_back(input_of(decode_float, plain.size(), encode(planes, plain, dtypes[dtype])));
      inputs.push_back(input_of(4 * dtype + encode_repeated + kind % 2, 4500, plain));
      if (dtype == 0)
        inputs.push_back(input_of(decode_zstd, plain.size(), encode(zstd, plain, "")));
    }
  }
  return inputs;
}

}  // namespace fuzz::codecs

const fuzz::Target fuzz::codecs_target{"codecs", codecs::seeds, codecs::run};
