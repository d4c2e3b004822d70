#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

struct Target {
  std::string_view name;
  std::vector<std::string> (*seeds)();
  /// Must return for any input. An exception that it lets out is a finding.
  void (*run)(std::string_view input);
  /// Null to change the input as plain bytes.
  void (*mutate)(std::string& input, unsigned seed) = nullptr;
};

extern const Target codecs_target;
extern const Target graph_target;
extern const Target manifest_target;
extern const Target safetensors_target;

/// What a load may claim. `./dev fuzz` treats an allocation of many times this as a finding.
inline constexpr std::uint64_t max_bytes = 2 << 20;

/// One of libFuzzer's own changes, which makes `bytes` at most `room` long.
void mutate_bytes(std::string& bytes, std::size_t room);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Broken: %s\n", what);
  std::abort();
}

/// Removes the input's first byte, which is 0 if there is none.
inline unsigned take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  return byte;
}

}  // namespace fuzz
