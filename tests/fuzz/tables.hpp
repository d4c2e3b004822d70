// A graph in a form that can be changed row by row.
#pragma once

#include <array>
#include <fuzz/sources.hpp>
#include <random>
#include <support/forge.hpp>

namespace fuzz {

/// The manifest's tables, then bytes for the buffers. In an input, each follows its size in 2
/// bytes.
class Tables {
 public:
  explicit Tables(std::string_view input) {
    for (Bytes& table : tables_) {
      std::size_t size = take_byte(input);
      size = std::min<std::size_t>(size | take_byte(input) << 8, input.size());
      table.assign(input.data(), input.data() + size);
      input.remove_prefix(size);
    }
  }

  explicit Tables(Decoder& decoder) {
    for_each_table(decoder.graph(), [&](unsigned id, auto rows) {
      const auto* start = reinterpret_cast<const char*>(rows.data());
      tables_[id].assign(start, start + rows.size_bytes());
    });
    for (const u32 buffer : decoder.all_buffers()) {
      const std::string_view bytes = buffer_of(decoder, buffer).substr(0, 256);
      tables_.back().insert(tables_.back().end(), bytes.begin(), bytes.end());
    }
  }

  std::string input() const {
    std::string joined;
    for (const Bytes& table : tables_)
      joined.append(forge::raw(static_cast<u16>(table.size()))).append(table.data(), table.size());
    return joined;
  }

  /// Not validated. Each table has an allocation of its own, so a sanitizer sees any overrun.
  Graph graph() const {
    Graph view;
    for_each_table(view, [&]<class Row>(unsigned id, Rows<Row>& rows) {
      rows = {reinterpret_cast<const Row*>(tables_[id].data()), tables_[id].size() / sizeof(Row)};
    });
    return view;
  }

  /// A sound message around the graph, or nothing if its buffers are too large for that.
  std::string message() const {
    std::vector<std::string> chunks;
    std::string_view data(tables_.back().data(), tables_.back().size());
    u64 left = 4 * large_buffer;
    for (const BufferEntry& buffer : graph().buffers) {
      if (buffer.size > left) return {};
      left -= buffer.size;
      if (buffer.size == 0) continue;
      const std::string_view start = data.substr(0, std::min<u64>(buffer.size, 256));
      data.remove_prefix(start.size());
      chunks.emplace_back(start).resize(buffer.size);
    }
    return forge::message_of(forge::manifest_of(graph()), std::move(chunks));
  }

  void mutate(unsigned seed) {
    std::minstd_rand random(seed);
    const auto below = [&](std::size_t end) { return end == 0 ? 0 : random() % end; };
    const Graph view = graph();
    ManifestField fields[manifest_field_count + 1];
    list_fields(view, fields);
    fields[manifest_field_count] = {nullptr, tables_.back().size(), 1, 1};
    const std::size_t id = below(tables_.size());
    const std::size_t size = fields[id].row_size;
    const std::size_t row = below(fields[id].count);
    Bytes& table = tables_[id];
    const std::size_t values = std::min(view.tags.size(), view.words.size());
    const std::size_t way = below(8);
    if (way < 2 && values != 0) {
      // A tag means nothing without its word, so the two change together.
      const std::size_t nodes = view.nodes.size();
      const Value value = way == 0        ? view.value(below(values))
                          : below(2) == 0 ? Value{Tag::node, below(nodes)}
                                          : Value{static_cast<Tag>(below(12)), below(4)};
      const std::size_t to = below(values);
      tables_[0][to] = static_cast<char>(value.tag);
      std::memcpy(&tables_[1][8 * to], &value.word, 8);
    } else if (fields[id].count == 0) {
      table.resize(size);
    } else if (way == 2) {
      const Bytes copy(&table[row * size], &table[row * size] + size);
      table.insert(table.end(), copy.begin(), copy.end());
      if (id < 2) tables_[1 - id].resize(tables_[1 - id].size() + (id == 0 ? 8 : 1));
    } else if (way == 3) {
      std::memmove(&table[below(fields[id].count) * size], &table[row * size], size);
    } else if (way < 6) {
      // Most fields are small indices or counts.
      char& low = table[row * size + 4 * below(size / 4)];
      low = static_cast<char>(way == 4 ? below(16) : static_cast<u8>(low) + below(5) - 2);
    } else {
      std::string bytes(&table[row * size], size);
      mutate_bytes(bytes, size);
      bytes.copy(&table[row * size], size);
    }
  }

 private:
  using Bytes = std::vector<char>;

  std::array<Bytes, manifest_field_count + 1> tables_;
};

}  // namespace fuzz
