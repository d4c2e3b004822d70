// The public functions that read a message into live objects.
#pragma once

#include <sealift/registry/read.hpp>
#include <sealift/registry/restorer.hpp>

namespace sealift {
namespace core {

[[noreturn]] SEALIFT_COLD void fail_report(const RestoreReport& report, const char* state) {
  std::string list;
  for (const std::string& name : report.missing) list += "\n  missing from the message: " + name;
  for (const std::string& name : report.unexpected) list += "\n  not in the target: " + name;
  for (const std::string& entry : report.mismatched) list += "\n  " + entry;
  fail(ErrorKind::mismatch, {"the message does not fit the target", state, list.c_str(),
                             "\nPass .strict = false to restore the rest, or .at to pick a part."});
}

SEALIFT_COLD RestoreReport restore_message(Source& source, const ReadOptions& options,
                                           FunctionRef<void(Restorer&, Value)> walk) {
  Decoder decoder(source, decode_options(options));
  decoder.open_neutral();
  decoder.finish_stream();
  const Selection part(decoder, find_part(decoder.graph(), options.at));
  Reader reader(decoder, part.root, options);
  auto& restorer = reader.state<Restorer>();
  walk(restorer, part.root);

  restorer.phase = Restorer::Phase::check;
  reader.advance_states();
  walk(restorer, part.root);
  if (options.strict && !restorer.report.empty())
    fail_report(restorer.report, ", which is unchanged:");
  decoder.verify(part.buffers);

  restorer.phase = Restorer::Phase::apply;
  try {
    reader.advance_states();
    walk(restorer, part.root);
    // A describe() may name fields now that it did not name during the check.
    if (options.strict && !restorer.report.empty()) fail_report(restorer.report, ":");
  } catch (...) {
    rethrow_as_error({"the target is partly restored: "});
  }
  return std::move(restorer.report);
}

/// How restore() opens its input. archive.hpp, which comes with every kind of tensor, specializes
/// this to take safetensors too, so that other programs need no JSON parser.
template <class Target>
struct RestoreInput {
  static std::unique_ptr<Source> open(const Path& path, const ReadOptions& options) {
    return std::make_unique<FileSource>(path.string().c_str(), options.mmap);
  }
  static std::unique_ptr<Source> open(std::unique_ptr<Source> source,
                                      const ReadOptions& /*options*/) {
    return source;
  }
};

template <class Target>
auto restoring(Target& target) {
  return [&target](Restorer& restorer, Value root) { restorer.restore(root, target); };
}

}  // namespace core

/// Reads the file at `path` into `target`: a module, a bundle(), a std::tie() or any other value.
/// Names, shapes, dtypes and hashes are all checked before anything changes.
template <class Target>
RestoreReport restore(Target&& target, const Path& path, const ReadOptions& options = {}) {
  try {
    const auto file = core::RestoreInput<Target>::open(path, options);
    return core::restore_message(*file, options, core::restoring(target));
  } catch (...) {
    core::rethrow_as_error({"cannot restore from '", path.string(), "': "});
  }
}

/// The same, from anything that deserialize() reads. A string is taken for a path, so pass the
/// bytes in one as a std::span.
template <class Target, class From>
  requires(!std::is_convertible_v<From, Path>)
RestoreReport restore(Target&& target, From&& from, const ReadOptions& options = {}) {
  try {
    const auto source =
        core::RestoreInput<Target>::open(core::open_input(std::forward<From>(from)), options);
    return core::restore_message(*source, options, core::restoring(target));
  } catch (...) {
    core::rethrow_as_error({"cannot restore: "});
  }
}

}  // namespace sealift
