#pragma once

#include <sealift/base/common.hpp>
#include <string_view>

namespace sealift::core::safetensors {

struct Dtype {
  std::string_view code;  ///< In a safetensors header.
  std::string_view name;  ///< In torch, and in a message.
  u16 item_size;
  /// How many values an item packs. A header's last dimension counts values, and torch's items.
  u16 values = 1;
};

inline constexpr Dtype dtypes[] = {
    {"F32", "float32", 4},
    {"BF16", "bfloat16", 2},
    {"F16", "float16", 2},
    {"F64", "float64", 8},
    {"C64", "complex64", 8},
    {"BOOL", "bool", 1},
    {"I8", "int8", 1},
    {"I16", "int16", 2},
    {"I32", "int32", 4},
    {"I64", "int64", 8},
    {"U8", "uint8", 1},
    {"U16", "uint16", 2},
    {"U32", "uint32", 4},
    {"U64", "uint64", 8},
    {"F8_E4M3", "float8_e4m3fn", 1},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 1},
    {"F8_E5M2", "float8_e5m2", 1},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 1},
    {"F8_E8M0", "float8_e8m0fnu", 1},
    {"F4", "float4_e2m1fn_x2", 1, 2},
};

/// Looks `text` up by `&Dtype::code` or `&Dtype::name`. Null if there is no such dtype.
inline const Dtype* find_dtype(std::string_view Dtype::* key, std::string_view text) {
  for (const Dtype& dtype : dtypes) {
    if (dtype.*key == text) return &dtype;
  }
  return nullptr;
}

}  // namespace sealift::core::safetensors
