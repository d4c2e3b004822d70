#include <cstdlib>

#include "measure.hpp"

void add_compile_rows() {
  for (const char* level : {"-fsyntax-only", "-O0", "-O2", "-O2 -DWITH_OPTIONS"}) {
    add_row(std::string("compile one struct, ") + level, "sealift", [=](const Timer& time) {
      const std::string command = std::string(SEALIFT_COMPILE_COMMAND " ") + level;
      // NOLINTNEXTLINE(bugprone-command-processor): the command is the build's own.
      time([&] { require(std::system(command.c_str()) == 0, "the compiler failed"); });
    });
  }
}
