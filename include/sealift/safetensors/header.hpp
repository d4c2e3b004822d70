// The start of a safetensors file: 8 bytes with a size, then that much JSON about the tensors.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sealift/io/source.hpp>
#include <sealift/safetensors/dtypes.hpp>
#include <string>
#include <vector>

namespace sealift::core::safetensors {

/// The format's own limit.
inline constexpr u64 max_header_size = 100'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";

struct Entry {
  std::string name;
  const Dtype* dtype = nullptr;
  std::vector<i64> shape;
  std::vector<i64> range;  ///< Its first byte and its end, from the header's end.
  bool has_shape = false;

  u64 size() const { return static_cast<u64>(range[1] - range[0]); }
};

struct Header {
  std::vector<Entry> tensors;  ///< In the order of their bytes, which follow each other.
  std::vector<std::pair<std::string, std::string>> metadata;
  u64 end = 0;
};

[[noreturn]] SEALIFT_COLD void fail_header(Pieces why) {
  fail(ErrorKind::damaged, {"the safetensors header is malformed: ", text(why).c_str()});
}

[[noreturn]] SEALIFT_COLD void fail_cut_short(u64 size, Pieces where) {
  fail(ErrorKind::damaged, {"the safetensors file is cut short after ", size, " bytes, in ",
                            text(where).c_str(), "; download or copy it again"});
}

/// Takes the parser's events. With no tree in between, junk is refused where it starts.
class HeaderEvents final : public nlohmann::json::json_sax_t {
 public:
  explicit HeaderEvents(Header& header) : header_(header) {}

  bool key(std::string& text) override {
    if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = text;
    return true;
  }

  bool start_object(std::size_t /*count*/) override {
    if (depth_ == 1 && !is_metadata()) header_.tensors.emplace_back().name = name_;
    return enter(depth_ <= 1);
  }

  bool start_array(std::size_t /*count*/) override {
    const bool is_list = depth_ == 2 && numbers() && numbers()->empty();
    if (is_list && field_ == "shape") header_.tensors.back().has_shape = true;
    return enter(is_list);
  }

  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool number_unsigned(std::uint64_t number) override {
    const bool fits = depth_ == 3 && numbers() && numbers()->size() < 0xFFFF && number >> 63 == 0;
    if (fits) numbers()->push_back(static_cast<i64>(number));
    return expect(fits);
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && is_metadata()) {
      header_.metadata.emplace_back(field_, text);
      return true;
    }
    if (depth_ != 2 || field_ != "dtype") return expect(false);
    header_.tensors.back().dtype = find_dtype(&Dtype::code, text);
    if (!header_.tensors.back().dtype) {
      fail(ErrorKind::unsupported,
           {"tensor '", name_, "' has the safetensors dtype '", text, "', which sealift lacks"});
    }
    return true;
  }

  bool null() override { return expect(depth_ == 1 && is_metadata()); }
  bool boolean(bool /*value*/) override { return expect(false); }
  bool number_integer(std::int64_t /*number*/) override { return expect(false); }
  bool number_float(double /*number*/, const std::string& /*text*/) override {
    return expect(false);
  }
  bool binary(nlohmann::json::binary_t& /*bytes*/) override { return expect(false); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail_header({"it stops being JSON at byte ", position + 7});
  }

 private:
  bool is_metadata() const { return name_ == metadata_key; }

  /// The list that the present field fills, or null.
  std::vector<i64>* numbers() const {
    if (is_metadata()) return nullptr;
    if (field_ == "shape") return &header_.tensors.back().shape;
    return field_ == "data_offsets" ? &header_.tensors.back().range : nullptr;
  }

  /// A tensor may have further fields of any form, as in the format's own reader.
  bool expect(bool is_expected) const {
    if (is_expected || (depth_ >= 2 && !is_metadata() && field_ != "dtype" && !numbers()))
      return true;
    if (depth_ < 2) fail_header({"'", name_, "' is not an object"});
    fail_header({"'", name_, "' has a bad '", field_, "'"});
  }

  bool enter(bool is_expected) {
    expect(is_expected);
    ++depth_;
    return true;
  }

  bool leave() {
    --depth_;
    return true;
  }

  Header& header_;
  std::size_t depth_ = 0;
  std::string name_;
  std::string field_;
};

/// Checks that the shape fills the range, and puts it in torch's terms.
inline void complete(Entry& tensor) {
  if (!tensor.dtype || !tensor.has_shape || tensor.range.size() != 2)
    fail_header({"tensor '", tensor.name, "' needs a dtype, a shape and two data_offsets"});
  if (const i64 values = tensor.dtype->values; values != 1) {
    if (tensor.shape.empty() || tensor.shape.back() % values != 0)
      fail_header({"the rows of tensor '", tensor.name, "' are not whole bytes"});
    tensor.shape.back() /= values;
  }
  i64 size = tensor.dtype->item_size;
  for (const i64 length : tensor.shape) {
    if (__builtin_mul_overflow(size, std::max<i64>(length, 1), &size))
      fail_header({"tensor '", tensor.name, "' has an impossible shape"});
  }
  if (std::ranges::count(tensor.shape, 0) != 0) size = 0;
  if (const i64 given = tensor.range[1] - tensor.range[0]; given != size)
    fail_header({"tensor '", tensor.name, "' needs ", size, " bytes, but has ", given});
}

/// Reads the header, and checks that its tensors cover the rest of the file exactly.
inline Header read_header(Source& file) {
  u64 size = 0;
  file.read(0, {reinterpret_cast<std::byte*>(&size), sizeof size});
  if (size > max_header_size) {
    fail(ErrorKind::limit, {"the safetensors header claims ", size, " bytes, but at most ",
                            max_header_size, " are allowed"});
  }
  Header header;
  header.end = sizeof size + size;
  if (header.end > file.size()) fail_cut_short(file.size(), {"its header"});
  const Block json = allocate(size);
  if (const u64 got = file.read(sizeof size, {json.data, size}); got != size)
    fail_cut_short(sizeof size + got, {"its header"});
  HeaderEvents events(header);
  const auto* first = reinterpret_cast<const char*>(json.data);
  nlohmann::json::sax_parse(first, first + size, &events);

  for (Entry& tensor : header.tensors) complete(tensor);
  std::ranges::stable_sort(header.tensors, {}, &Entry::range);
  u64 end = header.end;
  for (const Entry& tensor : header.tensors) {
    if (header.end + static_cast<u64>(tensor.range[0]) != end)
      fail_header({"tensor '", tensor.name, "' does not start where the one before it ends"});
    end += tensor.size();
    if (end > file.size()) fail_cut_short(file.size(), {"tensor '", tensor.name, "'"});
  }
  if (!file.is_stream() && end != file.size()) {
    fail(ErrorKind::damaged,
         {"the safetensors file has ", file.size() - end, " bytes after its last tensor"});
  }
  return header;
}

}  // namespace sealift::core::safetensors
