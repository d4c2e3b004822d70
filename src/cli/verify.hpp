#pragma once

#include "input.hpp"

namespace sealift::cli {

inline void read_every_chunk(Input& input) {
  const Layout& layout = input.layout();
  Table<ChunkReader::Job> jobs;
  Table<std::size_t> starts;
  for (u64 i = 0, filled = 0; i < layout.chunks.size(); ++i) {
    if (layout.chunks[i].buffer == no_index) continue;  // Opening the input checked the manifest.
    if (filled == 0) starts.push_back(jobs.size());
    jobs.push_back({i, nullptr, false});
    if ((filled += layout.chunks[i].size) >= 16 * u64{chunk_size}) filled = 0;
  }
  starts.push_back(jobs.size());
  const u64 total = input.buffer_bytes();
  Progress progress("verifying", total);
  Crew::run(starts.size() - 1, thread_count(total, false, 0), false, [&](Crew& crew) {
    for (std::size_t i = 0; crew.next(i);) {
      const auto task = jobs.from(starts[i]).first(starts[i + 1] - starts[i]);
      input.read(task);
      u64 bytes = 0;
      for (const ChunkReader::Job& job : task) bytes += layout.chunks[job.chunk].size;
      progress.advance(bytes);
    }
  });
}

inline Status verify_one(const std::string& path) {
  Input input(path, "", Input::Need::buffers);
  read_every_chunk(input);
  if (input.preamble().has_hashes()) {
    print_line({input.name(), ": OK"});
    return Status::success;
  }
  print_line({input.name(), ": UNCHECKED: its structure is sound, but ",
              input.from_safetensors() ? "safetensors has no" : "it was saved without",
              " checksums, so damage to its tensors would not show"});
  return Status::negative;
}

inline Status verify(const Options& options) {
  Status worst = Status::success;
  for (const std::string& path : options.inputs) {
    try {
      worst = std::max(worst, verify_one(path));
    } catch (...) {
      worst = std::max(worst, report_failure());
    }
    flush_out();
  }
  return worst;
}

}  // namespace sealift::cli
