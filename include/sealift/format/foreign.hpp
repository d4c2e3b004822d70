#pragma once

#include <sealift/error.hpp>
#include <string_view>

namespace sealift::core {

inline constexpr std::size_t safetensors_signature_size = 9;

/// Such a file starts with the size of a JSON object, and then that object.
inline bool is_safetensors(std::string_view start) {
  return start.size() >= safetensors_signature_size && start[8] == '{' && start[6] == 0 &&
         start[7] == 0;
}

/// Says what an input that is not a message is, judging by its first bytes, and what to do.
SEALIFT_COLD const char* describe_foreign(std::string_view start) {
  struct Signature {
    const char* start;
    const char* description;
  };
  constexpr const char* pickle =
      "a Python pickle or an old PyTorch file; open it with torch.load and save it with sealift";
  static constexpr Signature signatures[] = {
      {"PK\x03\x04",
       "a zip archive, such as a .pt file from torch.save or torch::save; open it with torch.load "
       "or torch::load and save it with sealift"},
      {"\x80\x02", pickle},
      {"\x80\x03", pickle},
      {"\x80\x04", pickle},
      {"\x80\x05", pickle},
      {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the real file"},
      {"\x1f\x8b", "a gzip file; unpack it first"},
      {"\x28\xb5\x2f\xfd", "a zstd file; unpack it first"},
      {"GGUF", "a GGUF model; open it with a GGUF reader"},
      {"\x89HDF", "an HDF5 file; open it with an HDF5 reader"},
      {"\x93NUMPY", "a NumPy array; open it with numpy.load"},
      {"\x89SLIFT", "a sealift message whose first bytes were changed; copy it again, as binary"},
  };
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) return signature.description;
  }
  if (is_safetensors(start)) {
    return "a safetensors file, which has only tensors; read it with restore, load_state_dict "
           "(Python) or Archive (C++), or run `sealift convert`";
  }
  const auto first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first != std::string_view::npos && start[first] == '<') {
    return "an HTML or XML page, probably a failed download; download the file again";
  }
  return "of an unknown kind, or its first bytes are damaged";
}

}  // namespace sealift::core
