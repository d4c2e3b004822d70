#pragma once

#include <algorithm>
#include <sealift/base/memory.hpp>
#include <vector>

namespace sealift::python {

/// For blocks from malloc that are about to be filled. They mostly lie side by side, so even small
/// ones can share huge pages. But malloc has written a header before each, and the kernel gives no
/// huge page where there is a small one unless it is told to.
inline void back_with_huge_pages(std::vector<core::MutableByteSpan> blocks) {
  using core::system::huge_page;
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
    // Once for each huge page that has a header and lies wholly in the run.
    for (std::size_t i = first + 1, done = 0; i < next; ++i) {
      const std::size_t end = core::round_up(start(blocks[i]), huge_page) - start(blocks[first]);
      if (end < done + huge_page || end > size) continue;
      core::system::collapse_hint(blocks[first].data() + end - huge_page);
      done = end;
    }
  }
}

}  // namespace sealift::python
