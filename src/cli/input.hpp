#pragma once

#include <cstdlib>
#include <optional>
#include <sealift/pipeline/decoder.hpp>
#include <sealift/safetensors/open.hpp>

#include "progress.hpp"
#include "rereads.hpp"

namespace sealift::cli {

/// A pipe's bytes in a file with no name, so that they can be read in any order and need not fit
/// in memory.
class StagedPipe final : public DescriptorSource {
 public:
  explicit StagedPipe(Source& pipe) : DescriptorSource(-1, 0) {
    Table<std::byte> block;
    const MutableByteSpan room(block.extend(chunk_size), chunk_size);
    // What is in neither format may never end, and must not fill the disk.
    Preamble preamble{};
    std::size_t size = pipe.read(0, room.first(sizeof preamble));
    std::memcpy(&preamble, room.data(), size);
    if (!is_safetensors({reinterpret_cast<const char*>(room.data()), size}))
      check_preamble(preamble, size);

    const char* const chosen = std::getenv("TMPDIR");
    const std::string folder = chosen && *chosen ? chosen : "/tmp";
    const std::string context = text({"keeping a copy in '", folder, "' (set TMPDIR to move it)"});
    std::string name = folder + "/sealift-XXXXXX";
    file_.reset(fd_ = ::mkstemp(name.data()));
    if (!file_.valid()) system::fail_call(context.c_str());
    system::remove(name.c_str());
    for (Progress progress("receiving", 0); size != 0; size = pipe.read(size_, room)) {
      try {
        system::write(fd_, room.first(size));
      } catch (...) {
        rethrow_as_error({context.c_str(), ": "});
      }
      size_ += size;
      progress.advance(size);
    }
  }

 private:
  system::OwnedFd file_;
};

/// An open message or safetensors file. Its errors start with its name.
class Input : Pinned {
 public:
  enum class Need : u8 { manifest, buffers };

  /// `path` may be "-". `at` names the part that root() gives.
  Input(const std::string& path, const std::string& at, Need need)
      : name_(path == "-" ? "standard input" : path) {
    named([&] {
      source_ = safetensors::names_an_index(path) ? open_weights(path, false, at)
                                                  : open_weights(open(path, need), at);
      // One thread for each read: the commands share out the chunks themselves.
      decoder_.emplace(*source_, DecodeOptions{.threads = 1});
      root_ = at.empty() ? graph().root() : find_by_name(graph(), graph().root(), at);
    });
  }

  const std::string& name() const { return name_; }
  const Graph& graph() const { return decoder_->graph(); }
  const Preamble& preamble() const { return decoder_->preamble(); }
  const Layout& layout() const { return decoder_->layout(); }
  Value root() const { return root_; }
  bool from_safetensors() const { return dynamic_cast<safetensors::AsMessage*>(source_.get()); }

  /// Unknown for shards, and for a pipe that is not read to its end.
  std::optional<u64> file_size() const { return file_size_; }

  u64 buffer_bytes() const {
    u64 total = 0;
    for (const BufferEntry& buffer : graph().buffers) total += buffer.size;
    return total;
  }

  /// Reads, checks and decodes. For any thread.
  void read(Rows<ChunkReader::Job> jobs) {
    named([&] { decoder_->read_chunks(jobs); });
  }

  /// To be asked before reading a chunk of `buffer`. Empty unless that is all in memory.
  ByteSpan kept(u32 buffer) {
    return named([&] { return rereads_.want(*decoder_, buffer); });
  }

  /// A whole buffer, which stays in memory. From a pipe, so do all the others.
  std::string_view load_text(u32 buffer) {
    const std::byte* bytes = named([&] { return decoder_->block(buffer).data; });
    return {reinterpret_cast<const char*>(bytes), graph().buffers[buffer].size};
  }

 private:
  /// Runs `work`, and starts its error with the input's name.
  template <class Work>
  std::invoke_result_t<Work> named(Work work) const {
    try {
      return work();
    } catch (...) {
      rethrow_as_error({name_, ": "});
    }
  }

  static std::unique_ptr<Source> open_standard_input() {
    if (::isatty(STDIN_FILENO) == 1)
      fail(ErrorKind::invalid, {"it is a terminal; name a file, or pipe one in"});
    const system::Status status = system::status_of(STDIN_FILENO);
    const bool is_file = S_ISREG(status.st_mode) && ::lseek(STDIN_FILENO, 0, SEEK_CUR) == 0;
    system::widen_pipe_hint(STDIN_FILENO);
    return std::make_unique<DescriptorSource>(
        STDIN_FILENO, is_file ? static_cast<u64>(status.st_size) : Source::stream);
  }

  std::unique_ptr<Source> open(const std::string& path, Need need) {
    std::unique_ptr<Source> source =
        path == "-" ? open_standard_input() : std::make_unique<FileSource>(path.c_str(), false);
    if (source->is_stream() && need == Need::buffers)
      source = std::make_unique<StagedPipe>(*source);
    if (!source->is_stream()) file_size_ = source->size();
    return source;
  }

  std::string name_;
  std::optional<u64> file_size_;
  std::unique_ptr<Source> source_;
  std::optional<Decoder> decoder_;
  Value root_;
  Rereads rereads_;
};

}  // namespace sealift::cli
