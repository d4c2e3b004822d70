// The public functions that write a value.
#pragma once

#include <sealift/io/atomic_file.hpp>
#include <sealift/pipeline/encoder.hpp>
#include <sealift/registry/options.hpp>
#include <sealift/registry/writer.hpp>

namespace sealift {
namespace core {

/// Builds the graph, hands its encoder to `deliver`, and turns every failure into an Error.
SEALIFT_COLD void encode(FunctionRef<Value(Writer&)> write, const WriteOptions& options,
                         Pieces context, FunctionRef<void(Encoder&)> deliver) {
  try {
    Writer writer(options.registry);
    writer.finish(write(writer));
    Encoder encoder(writer.builder(), {options.codec, &writer.registry(), options.checksum,
                                       options.threads, options.built_in_codecs});
    deliver(encoder);
  } catch (...) {
    rethrow_as_error(context);
  }
}

inline u64 send(FunctionRef<Value(Writer&)> write, const WriteOptions& options, Sink& sink) {
  u64 size = 0;
  encode(write, options, {"cannot send: "}, [&](Encoder& encoder) { size = encoder.write(sink); });
  return size;
}

template <class T>
auto writing(const T& value) {
  return [&value](Writer& writer) { return writer.write(value); };
}

template <class Stream>
concept OutputStream =
    requires(Stream& stream, const char* data) { stream.write(data, 1).flush(); };

template <OutputStream Stream>
class StreamSink final : public Sink {
 public:
  explicit StreamSink(Stream& stream) : stream_(stream) {}

  void write(ByteSpan bytes) override {
    stream_.write(reinterpret_cast<const char*>(bytes.data()), static_cast<i64>(bytes.size()));
    if (!stream_.flush()) fail(ErrorKind::io, {"the stream refused the bytes"}, EIO);
  }

 private:
  Stream& stream_;
};

}  // namespace core

/// Frames that borrow the large tensors of `value`. The message does not depend on `value` itself.
template <class T>
[[nodiscard]] Message serialize(const T& value,
                                const WriteOptions& options = core::no_write_options) {
  Message message;
  core::encode(core::writing(value), options, {"cannot serialize: "},
               [&](core::Encoder& encoder) { message = encoder.frames(); });
  return message;
}

/// Sends one message down a pipe or socket, and returns its size.
template <class T>
std::size_t serialize(const T& value, Descriptor to,
                      const WriteOptions& options = core::no_write_options) {
  core::DescriptorSink sink(to.fd);
  return core::send(core::writing(value), options, sink);
}

/// Writes one message to a binary std::ostream, and returns its size.
template <class T, core::OutputStream Stream>
std::size_t serialize(const T& value, Stream& to,
                      const WriteOptions& options = core::no_write_options) {
  core::StreamSink<Stream> sink(to);
  return core::send(core::writing(value), options, sink);
}

/// The whole message in one piece: a snapshot that borrows nothing.
template <class T>
[[nodiscard]] Bytes to_bytes(const T& value, const WriteOptions& options = core::no_write_options) {
  Bytes bytes;
  core::encode(core::writing(value), options, {"cannot serialize: "}, [&](core::Encoder& encoder) {
    const core::Block block = core::allocate(encoder.size_bound());
    bytes = Bytes(block, encoder.write(block.data));
  });
  return bytes;
}

/// Replaces the file at `path`, atomically and durably. After a failure the old file is whole.
template <class T>
void save(const T& value, const Path& path, const WriteOptions& options = core::no_write_options) {
  core::encode(core::writing(value), options, {"cannot save '", path.string(), "': "},
               [&](core::Encoder& encoder) {
                 core::AtomicFile file(path.string().c_str());
                 encoder.write(file);
                 file.commit();
               });
}

}  // namespace sealift
