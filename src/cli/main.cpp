#include <csignal>

#include "convert.hpp"
#include "diff.hpp"
#include "inspect.hpp"
#include "verify.hpp"

namespace sealift::cli {
namespace {

Status run(int argc, const char* const* argv) {
  Options options;
  if (const std::optional<Status> status = parse_options(argc, argv, options)) return *status;
  if (options.command == Command::inspect) return inspect(options);
  if (options.command == Command::verify) return verify(options);
  return options.command == Command::diff ? diff(options) : convert(options);
}

}  // namespace
}  // namespace sealift::cli

// NOLINTNEXTLINE(bugprone-exception-escape): report_failure catches what it rethrows.
int main(int argc, char** argv) {
  // Even if the parent ignores it, so that `| head` ends us quietly.
  std::signal(SIGPIPE, SIG_DFL);
  try {
    const sealift::cli::Status status = sealift::cli::run(argc, argv);
    sealift::cli::flush_out();
    return static_cast<int>(status);
  } catch (...) {
    return static_cast<int>(sealift::cli::report_failure());
  }
}
