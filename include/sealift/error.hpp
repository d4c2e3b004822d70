#pragma once

#include <concepts>
#include <cstdio>
#include <initializer_list>
#include <new>
#include <sealift/base/common.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sealift {

enum class ErrorKind : std::uint8_t {
  io,             ///< A system call failed; see Error::error_number().
  end_of_stream,  ///< A stream ended before the first byte of a message.
  damaged,        ///< The input is corrupt, cut short, or not a sealift message.
  unsupported,    ///< This program lacks a format version, codec or type that is needed.
  mismatch,       ///< The message is sound, but does not fit the requested type or the target.
  limit,          ///< A stated limit, or the machine's memory, would be exceeded.
  invalid,        ///< An argument is wrong, or code that sealift called threw.
  device,         ///< An accelerator's runtime reported a failure.
};

/// Every failure. what() says what happened, where in the object, and what to do.
class [[gnu::visibility("default")]] Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int error_number = 0)
      : std::runtime_error(message), kind_(kind), error_number_(error_number) {}

  ErrorKind kind() const noexcept { return kind_; }
  /// The errno of an I/O failure, else 0.
  int error_number() const noexcept { return error_number_; }

 private:
  ErrorKind kind_;
  int error_number_;
};

namespace core {

/// One part of an error message. C strings are our own words and are copied as they are. Other
/// strings may come from a message, so their control characters are escaped.
class Piece {
 public:
  Piece(const char* words) : data_(words), form_(Form::words) {}
  Piece(std::string_view name) : data_(name.data()), number_(name.size()), form_(Form::name) {}
  Piece(const std::string& name) : Piece(std::string_view(name)) {}
  template <std::integral Integer>
  Piece(Integer number)
      : number_(static_cast<u64>(number)),
        form_(std::is_signed_v<Integer> ? Form::signed_number : Form::number) {}

  SEALIFT_COLD void append_to(std::string& out) const {
    char digits[24];
    if (form_ == Form::words) {
      out.append(data_);
    } else if (form_ == Form::name) {
      for (u64 i = 0; i < number_ && i < longest_name; ++i) {
        std::snprintf(digits, sizeof digits, is_control(i) ? "\\x%02x" : "%c", byte(i));
        out.append(digits);
      }
      if (number_ > longest_name) out.append("...");
    } else {
      std::snprintf(digits, sizeof digits, form_ == Form::number ? "%llu" : "%lld",
                    static_cast<unsigned long long>(number_));
      out.append(digits);
    }
  }

 private:
  enum class Form : u8 { words, name, number, signed_number };
  static constexpr u64 longest_name = 4096;

  unsigned byte(u64 i) const { return i < number_ ? static_cast<unsigned char>(data_[i]) : 0; }
  bool starts_c1_control(u64 i) const { return byte(i) == 0xC2 && (byte(i + 1) & 0xE0) == 0x80; }
  bool is_control(u64 i) const {
    return byte(i) < 0x20 || byte(i) == 0x7F || starts_c1_control(i) || starts_c1_control(i - 1);
  }

  const char* data_ = nullptr;
  u64 number_ = 0;
  Form form_;
};

using Pieces = std::initializer_list<Piece>;

SEALIFT_COLD void append(std::string& out, Pieces pieces) {
  for (const Piece& piece : pieces) piece.append_to(out);
}

SEALIFT_COLD std::string text(Pieces pieces) {
  std::string out;
  append(out, pieces);
  return out;
}

[[noreturn]] SEALIFT_COLD void fail(ErrorKind kind, Pieces pieces, int error_number = 0) {
  throw Error(kind, text(pieces), error_number);
}

/// Rethrows the exception in flight as an Error whose message starts with `context`.
[[noreturn]] SEALIFT_COLD void rethrow_as_error(Pieces context) {
  const std::string start = text(context);
  try {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), {start.c_str(), error.what()}, error.error_number());
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::limit, {start.c_str(), "out of memory"});
  } catch (const std::exception& error) {
    fail(ErrorKind::invalid, {start.c_str(), std::string_view(error.what())});
  }
}

}  // namespace core
}  // namespace sealift
