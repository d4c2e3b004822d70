// Small LibTorch values that appear in configs.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <torch/expanding_array.h>
#include <torch/version.h>

#include <sealift/registry/std/scalars.hpp>
#include <sealift/registry/std/sequences.hpp>

namespace sealift::core {

/// A copy, since torch 2.11 returns temporary strings where 2.13 returns views.
inline std::string dtype_name(c10::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

/// "; it was written with torch 2.13.0, and this is 2.10.0", for errors that versions may explain.
inline std::string torch_versions(const Graph& graph) {
  const std::string_view written = graph.note("torch");
  if (written.empty() || written == TORCH_VERSION) return {};
  return text({"; it was written with torch ", written, ", and this is " TORCH_VERSION});
}

inline c10::ScalarType dtype_named(const Reader& reader, std::string_view name) {
  const auto& dtypes = c10::getStringToDtypeMap();
  const auto found = dtypes.find(std::string(name));
  if (found == dtypes.end()) {
    reader.fail(ErrorKind::unsupported,
                {"this torch has no dtype '", name, "'", torch_versions(reader.graph())});
  }
  return found->second;
}

template <>
struct Adapter<c10::ScalarType> {
  static Value write(Writer& writer, c10::ScalarType dtype) {
    return writer.string(dtype_name(dtype));
  }
  static c10::ScalarType read(Reader& reader, Value value) {
    return dtype_named(reader, reader.read<std::string>(value));
  }
};

template <std::size_t Size, class Element>
struct Adapter<torch::ExpandingArray<Size, Element>> {
  using T = torch::ExpandingArray<Size, Element>;

  static Value write(Writer& writer, const T& array) { return writer.write(*array); }
  static T read(Reader& reader, Value value) {
    return reader.read<std::array<Element, Size>>(value);
  }
};

/// Runs LibTorch code on what a message holds, and reports its refusal at the current place.
template <class Call>
auto with_torch(const Walk& walk, Call call) {
  try {
    return call();
  } catch (const c10::Error& error) {
    walk.fail(ErrorKind::mismatch,
              {"torch refuses it: ", std::string_view(error.what_without_backtrace())});
  }
}

}  // namespace sealift::core
