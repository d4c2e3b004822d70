#pragma once

#include <deque>
#include <sealift/pipeline/encoder.hpp>

#include "to_safetensors.hpp"

namespace sealift::cli {

/// A buffer that the encoder's threads fetch from the input, a chunk at a time.
class InputBuffer final : public Gather {
 public:
  InputBuffer(Input& input, u32 buffer, Progress& progress)
      : input_(input), progress_(progress), buffer_(buffer) {}

  void fill(u64 offset, MutableByteSpan out) const override {
    thread_local Window window(input_);  // A process converts one input.
    window.copy(buffer_, offset, out);
    progress_.advance(out.size());
  }

 private:
  Input& input_;
  Progress& progress_;
  u32 buffer_;
};

inline void write_message(Input& input, const std::string& codec, Sink& sink) {
  Graph graph = input.graph();
  Table<Note> notes;
  for (const Note& note : graph.notes) {
    if (!input.from_safetensors() || graph.string(note.key) != "format") notes.push_back(note);
  }
  graph.notes = notes;
  Progress progress("converting", input.buffer_bytes());
  std::deque<InputBuffer> buffers;
  Table<Payload> payloads;
  for (u32 i = 0; i < graph.buffers.size(); ++i)
    payloads.push_back({.gather = &buffers.emplace_back(input, i, progress)});
  const Builder builder(graph, payloads);
  Encoder(builder, {.codec = codec}).write(sink);
}

inline Status convert(const Options& options) {
  Output output(options.output);
  Input input(options.inputs[0], options.at, Input::Need::buffers);
  if (options.to_safetensors) {
    const SafetensorsWriter writer(input);
    writer.write(output);
    output.commit();
    if (!options.at.empty()) warn({"left out: all that is not in '", options.at, "'"});
    writer.report_losses();
  } else {
    write_message(input, options.codec, output);
    output.commit();
  }
  if (!input.preamble().has_hashes() && !input.from_safetensors())
    warn({input.name(), " was saved without checksums, so its tensors could not be checked"});
  return Status::success;
}

}  // namespace sealift::cli
