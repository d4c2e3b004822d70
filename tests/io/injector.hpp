// Makes the library's system calls fail. The linker's --wrap sends them through injector.cpp.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace injector {

enum class Span : unsigned char {
  once,
  that_function,  ///< Later calls of the same function fail too.
  all_later_calls,
};

/// In place of an error number: a read or write moves only part of its bytes.
inline constexpr int short_count = -1;

struct Fault {
  std::size_t call = ~std::size_t{0};  ///< The first to fail, from 0.
  int error_number = 0;
  Span span = Span::once;
};

/// Runs `action`, and returns the names of the calls that it made. Those that differ by their
/// arguments are "open unnamed", "open folder" and "fsync folder". Without `has_unnamed_files`, the
/// file system refuses O_TMPFILE.
std::vector<std::string> run(Fault fault, bool has_unnamed_files,
                             const std::function<void()>& action);

}  // namespace injector
