#pragma once

#include <algorithm>
#include <sealift/base/memory.hpp>
#include <vector>

namespace sealift::python {

/// For blocks from malloc that are about to be filled. They mostly lie side by side, so even small
/// ones can share huge pages. But malloc has written a header before each, and the kernel gives no
/// huge page where there is a small one unless it is told to.
inline void back_with_huge_pages(std::vector<core::MutableByteSpan> blocks) {
  constexpr std::size_t widest_gap = 16 << 10;
  const auto start = [](core::MutableByteSpan block) {
    return reinterpret_cast<std::uintptr_t>(block.data());
  };
  std::ranges::sort(blocks, {}, start);
  for (std::size_t first = 0, next = 0; first < blocks.size(); first = next) {
    std::size_t size = 0;
    for (; next < blocks.size(); ++next) {
      const std::size_t offset = start(blocks[next]) - start(blocks[first]);
      if (offset > size + widest_gap) break;
      size = offset + blocks[next].size();
    }
    core::system::huge_pages_hint(blocks[first].data(), size);
    if (next - first > 1) core::system::collapse_hint(blocks[first].data(), size);
  }
}

}  // namespace sealift::python
