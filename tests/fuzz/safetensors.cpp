// Opens safetensors files, and holds each tensor to a plain reading of the header.
// An input is a byte of options, then a header's JSON or a whole file.
#include <fuzz/sources.hpp>
#include <sealift/safetensors/open.hpp>
#include <support/forge.hpp>

namespace fuzz::weights {

using Json = nlohmann::json;

enum Option : unsigned { whole_file = 1, in_part = 2, small_frames = 4, short_data = 8 };

/// Adds the header's size, and as many bytes as the largest number before a "]" asks for.
std::string file_of(std::string_view json, bool is_short) {
  u64 size = 0;
  u64 number = 0;
  for (const char c : json) {
    if (c == ']' && number < 4 * large_buffer) size = std::max(size, number);
    number = c >= '0' && c <= '9' ? 10 * number + static_cast<u64>(c - '0') : 0;
  }
  if (is_short) size -= size / 4;
  std::string file = forge::raw(json.size()).append(json);
  const std::size_t end = file.size() + size;
  while (file.size() < end) file += forge::raw(file.size() * 0x9E3779B97F4A7C15);
  file.resize(end);
  return file;
}

/// The header of a file that sealift has accepted, and where it ends.
std::pair<Json, u64> header_of(std::string_view file) {
  u64 size = 0;
  std::memcpy(&size, file.data(), sizeof size);
  Json header = Json::parse(file.substr(sizeof size, size));
  header.erase("__metadata__");
  return {std::move(header), sizeof size + size};
}

void check(std::unique_ptr<Source> source, std::string_view file, std::string_view part) {
  const std::unique_ptr<Source> opened = open_weights(std::move(source), part);
  Decoder decoder(*opened, {nullptr, true, 1, max_bytes});
  decoder.load(decoder.all_buffers());
  decoder.finish_stream();
  if (!is_safetensors(file)) return;
  const Graph& graph = decoder.graph();
  const auto [header, end] = header_of(file);
  require(graph.tensors.size() == header.size(), "every tensor is there");
  walk_names(graph, graph.root(), Follow::state, [&](std::string_view name, Value value) {
    if (value.tag != Tag::tensor) return true;
    const Json& entry = header.at(std::string(name));
    const TensorEntry& tensor = graph.tensors[value.word];
    const auto first = entry.at("data_offsets").at(0).get<u64>();
    const auto size = entry.at("data_offsets").at(1).get<u64>() - first;
    const std::string_view bytes =
        tensor.buffer == no_index ? "" : buffer_of(decoder, tensor.buffer);
    require(bytes.size() == size && bytes == file.substr(end + first, size),
            "a tensor has the file's bytes");
    require(size == 0 || reinterpret_cast<std::uintptr_t>(bytes.data()) % tensor.item_size == 0,
            "a tensor is aligned");
    u64 filled = tensor.item_size;
    for (const i64 length : graph.shape(tensor)) filled *= static_cast<u64>(length);
    require(tensor.rank == entry.at("shape").size() && filled == size, "a tensor has its shape");
    return false;
  });
}

void run(std::string_view input) {
  const unsigned options = take_byte(input);
  const std::string file = (options & whole_file) != 0
                               ? std::string(input)
                               : file_of(input, (options & short_data) != 0);
  const std::string_view part = (options & in_part) != 0 ? "model" : "";
  const auto sized = refusal_of(
      [&] { check(frames_of(file, (options & small_frames) != 0 ? 509 : ~0UL), file, part); });
  const auto streamed = refusal_of([&] { check(std::make_unique<Stream>(file), file, part); });
  require(sized || !streamed || streamed == ErrorKind::limit, "a stream takes what a file does");
}

std::vector<std::string> seeds() {
  std::vector<std::string> headers{
      "{}",
      R"({"__metadata__":{"format":"pt"},"model.b":{"dtype":"U8","shape":[3],"data_offsets":[24,27]},)"
      R"("model.w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
      R"("step":{"dtype":"I64","shape":[],"data_offsets":[27,35]}}  )",
      R"({"__metadata__":null,"\u00e9":{"dtype":"F16","shape":[0,7],"data_offsets":[0,0],)"
      R"("more":[true,-1,2.5,null,{"shape":"x"}]}})",
      R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
      R"("b":{"dtype":"F32","shape":[16384],"data_offsets":[1,65537]}})"};
  for (const safetensors::Dtype& dtype : safetensors::dtypes) {
    headers.push_back(text({R"({"w":{"dtype":")", dtype.code, R"(","shape":[)", dtype.values,
                            R"(],"data_offsets":[0,)", dtype.item_size, "]}}"}));
  }
  std::vector<std::string> inputs;
  for (const std::string& header : headers) inputs.push_back(char{in_part} + header);
  inputs.push_back(char{whole_file} + file_of(headers[1], false));
  const std::string file = file_of(headers[1], false);
  check(frames_of(file), file, "");
  return inputs;
}

}  // namespace fuzz::weights

const fuzz::Target fuzz::safetensors_target{"safetensors", weights::seeds, weights::run};
