#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sealift::cli {

/// The exit status. docs/cli.md lists them.
enum class Status { success, negative, usage, damaged, io, unsupported };

enum class Command { inspect, verify, diff, convert };

struct Options {
  Command command = Command::inspect;
  std::vector<std::string> inputs;
  std::string at;
  std::string second_at;  ///< For diff's second input.
  bool json = false;
  bool all = false;
  unsigned depth = ~0U;
  bool tensors_only = false;
  std::string output;
  std::string codec = "none";
  bool to_safetensors = false;
};

/// Returns a status if there is nothing to run, having printed the help or the mistake.
std::optional<Status> parse_options(int argc, const char* const* argv, Options& options);

}  // namespace sealift::cli
