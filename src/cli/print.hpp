// All text leaves through here, a line at a time, so that nothing from a file can go unescaped.
#pragma once

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <sealift/io/system.hpp>
#include <string>
#include <vector>

#include "escape.hpp"
#include "options.hpp"

namespace sealift::cli {

using namespace core;

using Json = nlohmann::ordered_json;
using Words = std::initializer_list<std::string_view>;

inline std::string concat(Words words) {
  std::string out;
  for (const std::string_view word : words) out += word;
  return out;
}

inline std::string join(const std::vector<std::string>& items) {
  std::string out;
  for (const std::string& item : items) out.append(&item == items.data() ? "" : ", ").append(item);
  return out;
}

inline void write_out(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size())
    system::fail_call("writing to standard output failed");
}

inline void flush_out() {
  if (std::fflush(stdout) != 0) system::fail_call("writing to standard output failed");
}

/// Marks the rest of a line that a terminal would wrap, which could pass for a line of its own.
inline void print_line(Words words) {
  static const std::size_t columns = [] {
    winsize size{};
    const bool is_known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col >= 20;
    return is_known ? size.ws_col : std::string::npos;
  }();
  const std::string line = escape(concat(words));
  std::string_view rest = line;
  // No character takes more columns than bytes.
  for (std::size_t room = columns; rest.size() > room; room = columns - 4) {
    while ((rest[room] & 0xC0) == 0x80) --room;
    write_out(concat({rest.substr(0, room), "\n  ~ "}));
    rest.remove_prefix(room);
  }
  write_out(rest);
  write_out("\n");
}

inline void warn(Words words) {
  std::fprintf(stderr, "sealift: %s\n", escape(concat(words)).c_str());
}

/// Reports the exception in flight.
inline Status report_failure() {
  try {
    rethrow_as_error({});
  } catch (const Error& error) {
    if (error.error_number() == EPIPE) std::raise(SIGPIPE);
    warn({error.what()});
    switch (error.kind()) {
      case ErrorKind::io:
        return Status::io;
      case ErrorKind::damaged:
      case ErrorKind::end_of_stream:
        return Status::damaged;
      case ErrorKind::mismatch:
      case ErrorKind::invalid:
        return Status::usage;
      default:
        return Status::unsupported;
    }
  }
}

/// Keeps one long string that a file uses many times from flooding the output.
inline std::string clip(std::string_view text, std::size_t longest = 1024) {
  if (text.size() <= longest) return std::string(text);
  while (longest > 0 && (text[longest] & 0xC0) == 0x80) --longest;
  return concat({text.substr(0, longest), "..."});
}

inline std::string count_text(u64 count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3;) digits.insert(at -= 3, 1, ',');
  return digits;
}

inline std::string counted(u64 count, std::string_view noun) {
  return concat({count_text(count), " ", noun, count == 1 ? "" : "s"});
}

inline std::string real_text(double number, const char* format = "%.3g") {
  char digits[32];
  std::snprintf(digits, sizeof digits, format, number);
  return digits;
}

inline std::string size_text(u64 bytes) {
  if (bytes < 1000) return std::to_string(bytes) + " B";
  constexpr std::string_view prefixes = "kMGTPE";
  std::size_t prefix = 0;
  double size = static_cast<double>(bytes) / 1000;
  for (; size >= 999.95; ++prefix) size /= 1000;
  return concat({real_text(size, "%.1f"), " ", prefixes.substr(prefix, 1), "B"});
}

/// Prints the start of a list, or with `all` the whole of it.
inline void print_list(std::size_t count, bool all, FunctionRef<void(std::size_t)> print) {
  const std::size_t shown = all ? count : std::min<std::size_t>(count, 50);
  for (std::size_t i = 0; i < shown; ++i) print(i);
  if (shown < count) print_line({"  ... and ", count_text(count - shown), " more (see --all)"});
}

/// Prints one JSON object, holding no more than an element of a list in memory.
class JsonReport {
 public:
  void add(const char* key, const Json& value) {
    start(key);
    write_out(dump(value));
  }

  void add_list(const char* key, std::size_t count, FunctionRef<Json(std::size_t)> element) {
    start(key);
    write_out("[");
    for (std::size_t i = 0; i < count; ++i)
      write_out(concat({i == 0 ? "" : ",", "\n    ", dump(element(i))}));
    write_out(count == 0 ? "]" : "\n  ]");
  }

  static void finish() { write_out("\n}\n"); }

 private:
  /// In ASCII, so that it is as safe on a terminal as the text.
  static std::string dump(const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
  }

  void start(const char* key) {
    write_out(concat({std::exchange(separator_, ","), "\n  \"", key, "\": "}));
  }

  const char* separator_ = "{";
};

}  // namespace sealift::cli
