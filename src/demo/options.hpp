#pragma once

#include <optional>
#include <string>

namespace sealift::programs {

struct DemoOptions {
  std::optional<std::string> folder;
  /// Where Debian's dataset-fashion-mnist puts its files.
  std::string system_folder = "/usr/share/datasets/fashion-mnist";
  std::string output;
  int steps = 2000;
  double timeout = 1800;
};

/// Exits after --help, or with a message after a mistake.
DemoOptions parse_demo_options(int argc, const char* const* argv);

}  // namespace sealift::programs
