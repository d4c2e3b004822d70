#pragma once

#include <map>

#include "census.hpp"
#include "output.hpp"
#include "state.hpp"
#include "tasks.hpp"
#include "values.hpp"
#include "view.hpp"

namespace sealift::cli {

/// Writes an input's state dict as safetensors.
class SafetensorsWriter : Pinned {
 public:
  /// Refuses what the format cannot hold, before anything is written.
  explicit SafetensorsWriter(Input& input)
      : input_(input),
        graph_(input.graph()),
        state_(graph_, input.root(),
               [this](std::string_view name, Value value) { leave_out(name, value); }) {
    if (state_.entries().empty() && !input.from_safetensors())
      fail(ErrorKind::unsupported,
           {"there is no tensor to write, and safetensors holds nothing else"});
    Examples refused;
    for (const NamedTensor& entry : state_.entries()) {
      const std::string why = obstacle(entry);
      why.empty() ? order_.push_back(&entry) : refused.add(entry.name, why);
    }
    if (refused.count != 0) {
      throw Error(ErrorKind::unsupported,
                  concat({"safetensors cannot hold ", refused.text("tensor"),
                          "; pick another part with --at, or keep the sealift format"}));
    }
    // With the widest items first, every tensor is aligned, though the format allows no gaps.
    std::ranges::stable_sort(order_, std::greater(), [this](const NamedTensor* entry) {
      return graph_.tensors[entry->tensor].item_size;
    });
    plan();
  }

  void write(Sink& sink) const {
    const u64 header_size = header_.size();
    sink.expect(sizeof header_size + header_size + tasks_.bytes());
    sink.write(std::as_bytes(std::span(&header_size, 1)));
    sink.write(std::as_bytes(std::span(header_)));
    Progress progress("converting", tasks_.bytes());
    tasks_.run([&](Crew& crew) {
      Window window(input_);
      Table<std::byte> bytes;
      for (std::size_t task = 0; crew.next(task); bytes.truncate(0)) {
        tasks_.for_each_piece(task, [&](std::size_t i, u64 first, u64 count) {
          const View view(graph_, graph_.tensors[order_[i]->tensor]);
          view.read(window, first, count, bytes.extend(count * view.item_size()));
        });
        crew.in_order(task, [&] { sink.write({bytes.data(), bytes.size()}); });
        progress.advance(bytes.size());
      }
    });
  }

  void report_losses() const {
    std::vector<bool> is_written(graph_.tensors.size());
    std::vector<bool> is_buffer_written(graph_.buffers.size());
    Examples copies;
    Examples placed;
    Examples extras;
    for (const auto& [name, index] : state_.entries()) {
      const TensorEntry& tensor = graph_.tensors[index];
      is_written[index] = true;
      if (has_python_extras(tensor)) extras.add(name);
      if (graph_.device(tensor) != "cpu") placed.add(name, graph_.device(tensor));
      if (tensor.buffer == no_index) continue;
      if (is_buffer_written[tensor.buffer]) copies.add(name);
      is_buffer_written[tensor.buffer] = true;
    }
    Examples others;
    if (std::ranges::count(is_written, false) != 0) {
      const Census census(graph_, input_.root());
      for (const auto& [name, index] : census.tensors) {
        if (!is_written[index]) others.add(name);
      }
    }
    Examples renamed;
    for (const std::string& name : state_.renamed()) renamed.add(name);
    modules_.report("left out: the classes and settings of ", "module");
    values_.report("left out: ", "non-tensor value");
    others.report("left out, not being in the state dict: ", "tensor");
    extras.report("left out: the class, attributes or hooks of ", "tensor");
    placed.report("left out: the devices of ", "tensor");
    copies.report("shared memory becomes a copy for ", "name");
    renamed.report("a number is added to the name, which was taken, of ", "tensor");
  }

 private:
  /// How many there are of something, and the names of the first.
  struct Examples {
    u64 count = 0;
    std::vector<std::string> names;

    void add(std::string_view name, std::string_view remark = {}) {
      ++count;
      if (names.size() == 5) return;
      names.push_back(place_text(name));
      if (!remark.empty()) names.back() += concat({" (", clip(remark), ")"});
    }
    std::string text(const char* noun) const {
      return escape(
          concat({counted(count, noun), ": ", join(names), count > names.size() ? ", ..." : ""}));
    }
    void report(const char* start, const char* noun) const {
      if (count != 0) warn({start, text(noun)});
    }
  };

  void leave_out(std::string_view name, Value value) {
    const std::string_view label = name.substr(name.rfind('.') + 1);
    const bool is_maker = graph_.node_of(value, Kind::import) &&
                          std::ranges::count(Words{"class", "call", "setter"}, label) != 0;
    if (graph_.node_of(content_of(graph_, value), Kind::module)) {
      modules_.add(name);
    } else if (label == "state" && word(graph_, value, 0) == "_metadata") {
      values_.add(dotted(name, "_metadata"));  // Of a saved state_dict().
    } else if (value.tag != Tag::none && !is_maker) {
      values_.add(name);
    }
  }

  static bool is_utf8(std::string_view text) {
    for (std::size_t size = 0; !text.empty(); text.remove_prefix(size)) {
      if ((size = first_character(text).size) == 0) return false;
    }
    return true;
  }

  bool has_python_extras(const TensorEntry& tensor) const {
    return std::ranges::any_of(Words{"class", "attributes", "hooks"}, [&](std::string_view name) {
      return extra(graph_, tensor, name).tag != Tag::none;
    });
  }

  const safetensors::Dtype* dtype_of(const TensorEntry& tensor) const {
    return safetensors::find_dtype(&safetensors::Dtype::name, graph_.string(tensor.dtype));
  }

  /// Empty if there is none.
  std::string obstacle(const NamedTensor& entry) const {
    const TensorEntry& tensor = graph_.tensors[entry.tensor];
    const safetensors::Dtype* dtype = dtype_of(tensor);
    if (is_composite(tensor)) return layout_of(graph_, tensor);
    if (is_meta(tensor)) return "meta, with no values";
    if (!dtype || dtype->item_size != tensor.item_size)
      return concat({"dtype ", graph_.string(tensor.dtype)});
    if (dtype->values != 1 && tensor.rank == 0) return "packed, with no dimension";
    if (entry.name == safetensors::metadata_key) return "a reserved name";
    return is_utf8(entry.name) ? "" : "its name is not UTF-8";
  }

  std::string metadata() const {
    std::map<std::string, std::string_view> entries{{"format", "pt"}};
    for (const Note& note : graph_.notes) {
      const std::string_view key = graph_.string(note.key);
      if (!key.starts_with(safetensors::note_prefix)) continue;
      if (!is_utf8(key) || !is_utf8(graph_.string(note.value)))
        fail(ErrorKind::damaged, {"the note '", key, "' is not UTF-8"});
      entries[std::string(key.substr(safetensors::note_prefix.size()))] = graph_.string(note.value);
    }
    return nlohmann::json(entries).dump();
  }

  void plan() {
    header_ = concat({"{\"", safetensors::metadata_key, "\":", metadata()});
    for (const NamedTensor* entry : order_) {
      const TensorEntry& tensor = graph_.tensors[entry->tensor];
      const safetensors::Dtype& dtype = *dtype_of(tensor);
      const View view(graph_, tensor);
      const u64 start = tasks_.bytes();
      tasks_.add(view.count(), view.item_size(), view.piece(8 * u64{chunk_size}));
      std::string shape;
      for (u32 i = 0; i < tensor.rank; ++i) {
        const u64 values = i + 1 == tensor.rank ? dtype.values : 1;
        if (i != 0) shape += ',';
        shape += std::to_string(static_cast<u64>(graph_.shape(tensor)[i]) * values);
      }
      header_ += concat({",", Json(entry->name).dump(), R"(:{"dtype":")", dtype.code,
                         R"(","shape":[)", shape, R"(],"data_offsets":[)", std::to_string(start),
                         ",", std::to_string(tasks_.bytes()), "]}"});
      if (header_.size() >= safetensors::max_header_size) {
        fail(ErrorKind::limit, {"the header for ", order_.size(), " tensors would exceed the ",
                                safetensors::max_header_size, " bytes that safetensors allows"});
      }
    }
    header_ += '}';
    header_.resize(round_up(header_.size(), 8), ' ');
  }

  Input& input_;
  const Graph& graph_;
  Examples modules_;
  Examples values_;
  StateDict state_;
  std::vector<const NamedTensor*> order_;
  Tasks tasks_{input_.buffer_bytes()};
  std::string header_;
};

}  // namespace sealift::cli
