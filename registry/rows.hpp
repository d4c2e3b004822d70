// Contiguous numbers, or aggregates of them, travel as one buffer in their own memory layout.
#pragma once

#include <sealift/graph/compare.hpp>
#include <sealift/registry/reader.hpp>
#include <sealift/registry/writer.hpp>

namespace sealift::core {

/// Below this many bytes, a buffer's bookkeeping outweighs what packing saves.
inline constexpr std::size_t smallest_packed = 128;

/// A packable type, for code that is not a template.
struct RowType {
  std::size_t size;
  Value (*prototype)(Builder&);
};

template <class T>
inline constexpr RowType row_type{sizeof(T), [](Builder& builder) {
                                    static const T sample{};
                                    return AdapterOf<T>::prototype(builder, sample, &sample);
                                  }};

/// Rows with their padding cleared, since that may hold anything.
class PaddedRows final : public Gather {
 public:
  /// `mask` covers 8 rows, so that it is a whole number of words.
  PaddedRows(const std::byte* rows, Table<u8> mask) : rows_(rows), mask_(std::move(mask)) {}

  void fill(u64 offset, MutableByteSpan out) const override {
    const std::byte* const from = rows_ + offset;
    const u8* const mask = mask_.data();
    const std::size_t period = mask_.size();
    std::size_t at = offset % period;
    std::size_t i = 0;
    for (u64 word = 0, keep = 0; at % 8 == 0 && i + 8 <= out.size(); i += 8) {
      std::memcpy(&word, from + i, 8);
      std::memcpy(&keep, mask + at, 8);
      word &= keep;
      std::memcpy(&out[i], &word, 8);
      at = at + 8 == period ? 0 : at + 8;
    }
    for (; i < out.size(); ++i) out[i] = from[i] & std::byte{mask[at++ % period]};
  }

 private:
  const std::byte* rows_;
  Table<u8> mask_;
};

SEALIFT_COLD void clear_padding(Builder& builder, Value prototype, std::size_t row_size,
                                Payload& payload) {
  Table<u8> mask;
  mask.extend_filled(8 * row_size, 0);
  std::size_t used = 0;
  for_each_column(builder.graph(), prototype, [&](Column column) {
    used += column.size();
    for (u64 row = 0; row < 8; ++row) {
      std::memset(&mask[row * row_size + column.offset], 0xFF, column.size());
    }
  });
  if (used != row_size) {
    payload.gather =
        builder.keep_gather(std::make_unique<PaddedRows>(payload.data, std::move(mask)));
  }
}

SEALIFT_OUTLINE Value write_rows(Writer& writer, const RowType& type, const void* rows,
                                 std::size_t count) {
  Builder& builder = writer.builder();
  Value prototype{Tag::node, writer.noted(&type)};
  if (prototype.word == no_index) prototype = type.prototype(builder);
  Payload payload = writer.hold({static_cast<const std::byte*>(rows), count * type.size});
  u32 dtype = 0;
  if (prototype.tag == Tag::node) {
    writer.noted(&type) = prototype.index();
    clear_padding(builder, prototype, type.size, payload);
  } else {
    dtype = builder.intern(number_name(Column::of(prototype).number));
  }
  const auto node = builder.open();
  builder.push(prototype);
  builder.push({Tag::integer, type.size});
  builder.push(builder.add_buffer(count * type.size, payload, dtype, builder.intern("cpu")));
  return builder.close(node, Kind::packed);
}

/// Whether the message's rows are laid out exactly as this program's.
SEALIFT_OUTLINE bool has_rows_of(Reader& reader, const Items& items, const RowType& type) {
  if (!items.is_packed() || items.row_size() != type.size) return false;
  const Value saved = items.prototype();
  // The last prototype that matched, so that many arrays of one type cost one comparison.
  const u32 key = saved.index() << 1 | (saved.tag == Tag::node ? 1U : 0U);
  const bool is_prototype = saved.tag == Tag::node || saved.tag == Tag::column;
  if (is_prototype && saved.word < (1U << 30) && reader.noted(&type) == key) return true;
  Builder own;
  const Value prototype = type.prototype(own);
  if (!same_value(own.graph(), prototype, reader.graph(), saved)) return false;
  reader.noted(&type) = key;
  return true;
}

/// Reads rows for which has_rows_of() holds.
SEALIFT_OUTLINE void read_rows(Reader& reader, const Items& items, void* rows) {
  auto* const bytes = static_cast<std::byte*>(rows);
  reader.decoder().read(items.buffer(), bytes);
  for_each_column(reader.graph(), items.prototype(), [&](Column column) {
    if (column.number != Number::boolean) return;
    // A bool that holds anything but 0 or 1 is undefined behaviour.
    const u64 step = items.row_size();
    const u64 end = items.size() * step;
    for (u64 at = column.offset; at < end; at += step) {
      if (bytes[at] > std::byte{1}) bytes[at] = std::byte{1};
    }
  });
}

}  // namespace sealift::core
