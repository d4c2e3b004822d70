#pragma once

#include <sealift/codecs/float/portable.hpp>
#if defined(__x86_64__)
#include <sealift/codecs/float/avx2.hpp>
#include <sealift/codecs/float/avx512.hpp>
#elif defined(__aarch64__)
#include <sealift/codecs/float/neon.hpp>
#endif

namespace sealift::core::planes {

/// From the slowest to the fastest.
enum class InstructionSet : u8 { portable, neon, avx2, avx512 };

/// Null if this processor lacks the set.
template <Use For = Use::both>
const Kernels* kernels_for(InstructionSet set) {
#if defined(__x86_64__)
  __builtin_cpu_init();  // A static initializer may get here before the runtime's own.
  if (set == InstructionSet::avx2 && __builtin_cpu_supports("avx2")) return &avx2::kernels<For>;
  if (set == InstructionSet::avx512 && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2")) {
    return &avx512::kernels<For>;
  }
#elif defined(__aarch64__)
  if (set == InstructionSet::neon) return &neon::kernels<For>;
#endif
  return set == InstructionSet::portable ? &portable::kernels<For> : nullptr;
}

template <Use For>
const Kernels& fastest_kernels() {
  for (auto set = static_cast<u8>(InstructionSet::avx512);; --set) {
    if (const Kernels* kernels = kernels_for<For>(InstructionSet{set})) return *kernels;
  }
}

}  // namespace sealift::core::planes
