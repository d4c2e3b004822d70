// LibTorch's option structs hide their members behind accessors. This names them as fields.
#pragma once

#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>
#include <sealift/registry/fields.hpp>
#include <sealift/registry/std/alternatives.hpp>
#include <sealift/registry/std/tuples.hpp>
#include <sealift/registry/torch/devices.hpp>

namespace sealift::core {

/// An option that is one of torch's tags, such as torch::kZeros, or else a value.
template <class Variant>
struct Choice {
  Variant* option;
};

/// A tag is written as its name, "Zeros". A function cannot be written, and becomes none.
template <class... Alternatives>
struct Adapter<Choice<std::variant<Alternatives...>>> {
  using T = Choice<std::variant<Alternatives...>>;
  static constexpr bool has_default = false;

  static Value write(Writer& writer, const T& choice) {
    Value value;
    (write_if<Alternatives>(writer, choice, value), ...);
    return value;
  }

  static void read_into(Reader& reader, Value value, T& choice) {
    if (value.tag == Tag::none) {
      reader.fail(ErrorKind::unsupported,
                  {"a function cannot be rebuilt; build the model and call sealift::restore"});
    }
    if (!(read_if<Alternatives>(reader, value, choice) || ...))
      reader.fail_found("a known option", value);
  }

  static void restore(Reader& reader, Value value, T& choice) { read_into(reader, value, choice); }

 private:
  template <class Alternative>
  static constexpr bool is_function = requires { typename Alternative::result_type; };

  template <class Alternative>
  static void write_if(Writer& writer, const T& choice, Value& value) {
    if (const auto* held = std::get_if<Alternative>(choice.option)) {
      if constexpr (std::is_empty_v<Alternative>) {
        value = writer.string(type_name<Alternative>.substr(1));
      } else if constexpr (!is_function<Alternative>) {
        value = writer.write(*held);
      }
    }
  }

  template <class Alternative>
  static bool read_if(Reader& reader, Value value, T& choice) {
    if constexpr (std::is_empty_v<Alternative>) {
      if (value.tag != Tag::string ||
          reader.graph().string(value.index()) != type_name<Alternative>.substr(1)) {
        return false;
      }
      *choice.option = Alternative();
    } else if constexpr (!is_function<Alternative>) {
      if (value.tag == Tag::string) return false;
      *choice.option = reader.read<Alternative>(value);
    }
    return !is_function<Alternative>;
  }
};

/// Names one option.
template <class T>
[[gnu::noinline]] void option(Fields& fields, std::string_view name, T& value) {
  if constexpr (requires { std::variant_size<T>::value; }) {
    Choice<T> choice{&value};
    fields(name, choice);
  } else if constexpr (requires { value->fill({}); }) {  // Any kind of ExpandingArray.
    fields(name, *value);
  } else {
    fields(name, value);
  }
}

/// Takes the place of Fields, to visit just the options that are tensors.
struct TensorVisitor {
  FunctionRef<void(std::string_view, const at::Tensor&)> visit;
};

template <class T>
void option(const TensorVisitor& visitor, std::string_view name, T& value) {
  if constexpr (std::is_same_v<T, at::Tensor>) visitor.visit(name, value);
}

}  // namespace sealift::core

#define SEALIFT_OPTION(unused, object, name) \
  option(fields, BOOST_PP_STRINGIZE(name), (object).name());

/// SEALIFT_OPTIONS(a, b) is a function that names a() and b() of whichever struct it is given.
#define SEALIFT_OPTIONS(...)                                                              \
  [](auto& fields, auto& options) {                                                       \
    BOOST_PP_SEQ_FOR_EACH(SEALIFT_OPTION, options, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__)) \
  }
