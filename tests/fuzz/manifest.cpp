// The manifest as a FlatBuffer, and whole messages whose hashes are made to hold again.
// An input is a byte of options, then the manifest or the message.
#include <fuzz/sources.hpp>
#include <support/forge.hpp>

namespace fuzz::manifest {

enum Option : unsigned { bare = 1, unverified = 2, small_frames = 4, long_tail = 8 };

/// Reads all that a valid graph points to.
u64 digest(const Graph& graph) {
  u64 sum = 0;
  for_each_table(graph, [&](unsigned, auto rows) { sum += hash(rows.data(), rows.size_bytes()); });
  for (const Node& node : graph.nodes) {
    sum += forge::hash_of(graph.type_name(node)) + graph.field(node, "grad").word;
    for (u32 i = 0; i < node.count; ++i) sum += graph.child(node, i).word;
  }
  for (const TensorEntry& tensor : graph.tensors) {
    sum += forge::hash_of(graph.device(tensor)) + forge::hash_of(graph.string(tensor.dtype));
    for (const i64 stride : graph.strides(tensor)) sum += static_cast<u64>(stride);
  }
  return sum + forge::hash_of(graph.note("sealift"));
}

void parse(std::string_view bytes, FunctionRef<void(const Graph&)> use) {
  const std::vector<char> aligned(bytes.begin(), bytes.end());
  if (bytes.size() >= sizeof(u64))
    refusal_of([&] { use(parse_manifest(std::as_bytes(std::span(aligned)))); });
}

/// Rewrites the hashes that it can find, and leaves every size as it is.
class Sealer {
 public:
  explicit Sealer(std::string& message) : message_(message) {}

  void seal() {
    if (!holds(0, sizeof(Preamble))) return;
    auto preamble = get<Preamble>(0);
    magic.copy(preamble.signature, magic.size());
    preamble.own_hash = preamble.computed_hash();
    put(0, preamble);
    if (preamble.codec_name() != no_codec) {
      while (message_.size() - at_ > hashes_.size() * sizeof(ChunkHeader) + 8 && seal_chunk()) {
      }
    } else if (seal_chunk()) {
      const u64 start = sizeof(Preamble) + sizeof(ChunkHeader);
      parse(std::string_view(message_).substr(start, at_ - start), [&](const Graph& graph) {
        for (const BufferEntry& buffer : graph.buffers) hash_buffer(buffer.size);
      });
    }
    const u64 index_size = hashes_.size() * sizeof(ChunkHeader);
    if (!holds(at_, index_size + 8)) return;
    const u64 index = message_.size() - 8 - index_size;
    for (u64 i = 0; i < hashes_.size(); ++i) put(index + i * sizeof(ChunkHeader), hashes_[i]);
    put(index + index_size, hash(&message_[index], index_size));
  }

 private:
  bool holds(u64 at, u64 size) const { return in_range(at, size, message_.size()); }

  template <class Row>
  Row get(u64 at) const {
    Row row{};
    std::memcpy(&row, &message_[at], sizeof row);
    return row;
  }

  template <class Row>
  void put(u64 at, const Row& row) {
    std::memcpy(&message_[at], &row, sizeof row);
  }

  bool seal_chunk() {
    if (!holds(at_, sizeof(ChunkHeader))) return false;
    const u64 start = at_ + sizeof(ChunkHeader);
    const u64 size = get<ChunkHeader>(at_).stored_size;
    if (!holds(start, size)) return false;
    put(at_, hashes_.emplace_back(hash(&message_[start], size)));
    at_ = start + size;
    return true;
  }

  void hash_buffer(u64 size) {
    const u64 start = round_up(at_, alignment);
    if (size == 0 || !holds(start, size)) return;
    hashes_.push_back(hash(&message_[start], size));
    at_ = start + size;
  }

  std::string& message_;
  u64 at_ = sizeof(Preamble);
  std::vector<u64> hashes_;
};

struct Result {
  std::optional<ErrorKind> refusal;
  u64 digest = 0;
};

/// Takes each buffer by one of the decoder's three ways, as `turn` decides.
Result decode(Source& source, bool verify, u32 turn) {
  Result result;
  result.refusal = refusal_of([&] {
    Decoder decoder(source, {nullptr, verify, 1, max_bytes});
    u64 sum = digest(decoder.graph());
    if (turn % 2 == 0) decoder.read_stream_before_tensors();
    if (turn % 4 == 0) decoder.verify(decoder.all_buffers());
    for (const u32 buffer : decoder.all_buffers()) {
      const u64 size = decoder.graph().buffers[buffer].size;
      if ((buffer + turn) % 3 == 0) {
        sum += forge::hash_of(buffer_of(decoder, buffer));
        continue;
      }
      decoder.budget().charge(size);
      const Block copy = allocate(size);
      const Decoder::Request request{buffer, copy.data};
      (buffer + turn) % 3 == 1 ? decoder.read(buffer, copy.data) : decoder.read({&request, 1});
      sum += hash(copy.data, size);
    }
    decoder.verify(decoder.all_buffers());
    result.digest = sum;
  });
  return result;
}

void run(std::string_view input) {
  const unsigned options = take_byte(input);
  if ((options & bare) != 0) return parse(input, [](const Graph& graph) { digest(graph); });
  std::string message(input);
  // Buffers large enough to be adopted or read in place, without inputs of that size.
  if ((options & long_tail) != 0 && message.size() > 128)
    message.insert(message.size() - 128, large_buffer, '\0');
  Sealer(message).seal();
  const bool verify = (options & unverified) == 0;
  const Result sized =
      decode(*frames_of(message, (options & small_frames) != 0 ? 509 : ~0UL), verify, options >> 4);
  Stream stream(message);
  const Result streamed = decode(stream, verify, options >> 4);
  if (sized.refusal == ErrorKind::limit || streamed.refusal == ErrorKind::limit) return;
  require(!sized.refusal == (!streamed.refusal && stream.has_ended()),
          "a file and a stream accept the same messages");
  require(sized.refusal || sized.digest == streamed.digest, "a file and a stream read the same");
}

std::string sample(std::string_view codec, u64 last_size) {
  std::vector<std::byte> data(last_size + 256);
  for (std::size_t i = 0; i < 150; ++i) data[i] = static_cast<std::byte>(i % 4 == 3 ? i % 7 : 0);
  return forge::message_of(
      [&](Builder& builder) {
        const u32 dtype = builder.intern("float32");
        const auto record = builder.open();
        const auto text = builder.open();
        builder.push(builder.add_buffer(5, {data.data()}, 0, 0));
        builder.push(builder.close(text, Kind::text));
        const i64 shape[] = {5, 8};
        const i64 strides[] = {8, 1};
        const u32 buffer = builder.add_buffer(160, {data.data()}, dtype, 0).index();
        builder.push({Tag::tensor, builder.add_tensor({0, buffer, dtype, 0, no_index, 0, 4, 0},
                                                      shape, strides)});
        builder.push(builder.add_buffer(last_size, {&data[256]}, dtype, 0));
        const std::string_view names[] = {"Sample", "text", "weight", "rest"};
        return builder.close(record, Kind::record, builder.record_type(names));
      },
      codec);
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const char* codec : {"zstd", "float"}) {
    for (const u64 size : {u64{0}, u64{100}, u64{chunk_size} + 1})
      inputs.push_back('\0' + sample(codec, size));
  }
  const std::string plain = sample(no_codec, 100);
  inputs.push_back('\0' + plain);
  std::string large = sample(no_codec, large_buffer + 128);
  inputs.push_back(char{long_tail} + large.erase(large.size() - 128 - large_buffer, large_buffer));
  const auto source = frames_of(plain);
  const Decoder decoder(*source, {});
  const std::string manifest = forge::manifest_of(decoder.graph());
  inputs.push_back(char{bare} + manifest);
  // A coded message may store its manifest as it is, where changes reach the sizes of its buffers.
  const std::string zeros(3, '\0');
  inputs.push_back('\0' + forge::message_of(manifest, {"hello", zeros, zeros}, "float"));
  for (const std::string& input : inputs) {
    const bool is_whole = input[0] == 0;
    require(!is_whole || !decode(*frames_of(input.substr(1)), true, 0).refusal, "a seed loads");
  }
  return inputs;
}

}  // namespace fuzz::manifest

const fuzz::Target fuzz::manifest_target{"manifest", manifest::seeds, manifest::run};
