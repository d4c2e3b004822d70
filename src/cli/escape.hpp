// Makes untrusted text safe to show.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdio>
#include <string>
#include <string_view>

namespace sealift::cli {

struct Character {
  unsigned code;
  std::size_t size;  ///< 0 if the text doesn't start with valid UTF-8.
};

inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size == 0) return {lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return {lead, 0};
  unsigned code = lead & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return {lead, 0};
    code = code << 6 | (next & 0x3FU);
  }
  constexpr unsigned least[] = {0x80, 0x800, 0x10000};
  const bool is_valid = code >= least[size - 2] && code <= 0x10FFFF && code >> 11 != 0x1B;
  return is_valid ? Character{code, size} : Character{lead, 0};
}

/// Controls, line breaks, marks that reorder text, and characters that take no room.
inline bool is_deceptive(unsigned code) {
  constexpr unsigned ranges[][2] = {
      {0, 0x1F},        {0x7F, 0x9F},     {0xAD, 0xAD},     {0x61C, 0x61C},   {0x115F, 0x1160},
      {0x180E, 0x180E}, {0x200B, 0x200F}, {0x2028, 0x202E}, {0x2060, 0x206F}, {0x3164, 0x3164},
      {0xFE00, 0xFE0F}, {0xFEFF, 0xFEFF}, {0xFFA0, 0xFFA0}, {0xFFF9, 0xFFFB}, {0xE0000, 0xE0FFF}};
  return (code < 0x20 || code > 0x7E) && std::ranges::any_of(ranges, [&](const auto& range) {
           return range[0] <= code && code <= range[1];
         });
}

inline std::string escape(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (size == 0 || is_deceptive(code)) {
      char escaped[16];
      std::snprintf(escaped, sizeof escaped,
                    size <= 1 ? "\\x%02x" : (size <= 3 ? "\\u%04x" : "\\U%08x"), code);
      out += escaped;
    } else {
      out += text.substr(0, size);
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return out;
}

}  // namespace sealift::cli
