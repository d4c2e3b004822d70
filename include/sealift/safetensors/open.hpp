// Opens weights in either format: a message as it is, and safetensors as a message.
#pragma once

#include <map>
#include <sealift/safetensors/as_message.hpp>
#include <unordered_set>

namespace sealift::core {
namespace safetensors {

/// A stream whose first bytes have been looked at.
class Rewound final : public Source {
 public:
  Rewound(std::unique_ptr<Source> rest, std::string_view start)
      : Source(stream), rest_(std::move(rest)), start_(start) {}

  std::size_t read(u64 offset, MutableByteSpan out) override {
    const std::size_t known =
        offset < start_.size()
            ? start_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset)
            : 0;
    if (start_.size() < safetensors_signature_size) return known;  // That was all of it.
    return known + rest_->read(offset + known, out.subspan(known));
  }

 private:
  std::unique_ptr<Source> rest_;
  std::string start_;
};

/// Whether `source` holds safetensors. It can still be read from its start.
inline bool recognize(std::unique_ptr<Source>& source) {
  char bytes[safetensors_signature_size];
  const std::string_view start(bytes, source->read(0, std::as_writable_bytes(std::span(bytes))));
  if (source->is_stream()) source = std::make_unique<Rewound>(std::move(source), start);
  return is_safetensors(start);
}

/// Hugging Face names a variant's index so too: model.safetensors.index.fp16.json.
inline bool names_an_index(std::string_view path) {
  return path.ends_with(".json") && path.find(".index", path.rfind('/') + 1) != path.npos;
}

/// From each shard's file name to the tensors that an index puts there.
inline std::map<std::string, std::vector<std::string>> read_index(const std::string& path) {
  FileSource file(path.c_str(), false);
  if (file.size() > max_header_size)
    fail(ErrorKind::limit, {"an index must be a file of at most ", max_header_size, " bytes"});
  std::string json(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(json)));
  std::map<std::string, std::vector<std::string>> shards;
  try {
    const auto index = nlohmann::json::parse(json);
    for (const auto& [name, shard] :
         index.at("weight_map").get_ref<const nlohmann::json::object_t&>())
      shards[shard.get<std::string>()].push_back(name);
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::damaged, {"the index is not JSON with a weight_map of file names: ",
                              std::string_view(error.what())});
  }
  if (shards.empty()) fail(ErrorKind::damaged, {"the index lists no tensors"});
  return shards;
}

inline void require_safetensors(Source& file) {
  char bytes[64];
  const std::string_view start(bytes, file.read(0, std::as_writable_bytes(std::span(bytes))));
  if (is_safetensors(start)) return;
  const bool is_message = start.starts_with("\x89SLIFT");
  fail(ErrorKind::damaged, {"it is not a safetensors file: it is ",
                            is_message ? "a sealift message" : describe_foreign(start)});
}

inline std::unique_ptr<Source> open_shards(const std::string& index, bool map,
                                           std::string_view part) {
  std::vector<File> files;
  for (const auto& [name, tensors] : read_index(index)) {
    try {
      // An index is as untrusted as a message, and must not lead to other folders.
      if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
        fail(ErrorKind::damaged, {"it must be a plain name in the index's own folder"});
      const std::string path = index.substr(0, index.rfind('/') + 1) + name;
      std::unique_ptr<Source> source = std::make_unique<FileSource>(path.c_str(), map);
      if (source->is_stream()) fail(ErrorKind::damaged, {"it is a pipe or a device"});
      require_safetensors(*source);
      Header header = read_header(*source);
      std::unordered_set<std::string_view> held;
      for (const Entry& tensor : header.tensors) held.insert(tensor.name);
      for (const std::string& tensor : tensors) {
        if (!held.contains(tensor))
          fail(ErrorKind::damaged, {"it lacks tensor '", tensor, "', which the index puts there"});
      }
      files.push_back({std::move(source), std::move(header)});
    } catch (...) {
      rethrow_as_error({"shard '", name, "': "});
    }
  }
  return std::make_unique<AsMessage>(std::move(files), part);
}

}  // namespace safetensors

/// `part` is the dotted name that the reader will ask for, if any.
inline std::unique_ptr<Source> open_weights(std::unique_ptr<Source> source,
                                            std::string_view part = {}) {
  if (!safetensors::recognize(source)) return source;
  std::vector<safetensors::File> files(1);
  files[0].header = safetensors::read_header(*source);
  files[0].source = std::move(source);
  return std::make_unique<safetensors::AsMessage>(std::move(files), part);
}

/// `path` may also be the index of a sharded model, such as model.safetensors.index.json.
inline std::unique_ptr<Source> open_weights(const std::string& path, bool map,
                                            std::string_view part = {}) {
  if (safetensors::names_an_index(path)) return safetensors::open_shards(path, map, part);
  return open_weights(std::make_unique<FileSource>(path.c_str(), map), part);
}

}  // namespace sealift::core
