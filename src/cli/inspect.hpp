#pragma once

#include "carried.hpp"
#include "input.hpp"
#include "literal.hpp"
#include "tree.hpp"

namespace sealift::cli {

class Inspection : Pinned {
 public:
  Inspection(Input& input, const Options& options)
      : input_(input),
        graph_(input.graph()),
        all_(options.all),
        census_(graph_, input.root()),
        tree_(graph_, input.root(), census_, options.depth, options.all),
        carried_(graph_) {
    for (Carried::Code& code : carried_.code) {
      if (code.source_buffer != no_index) code.source = input.load_text(code.source_buffer);
    }
    for (const Note& note : graph_.notes) {
      const std::string_view key = graph_.string(note.key);
      // Safetensors gets these two on being opened.
      if (input.from_safetensors() && (key == "sealift" || key == "format")) continue;
      notes_.emplace_back(key, graph_.string(note.value));
    }
  }

  void print_text() const {
    print_summary();
    print_tree();
    print_section("Ties", census_.ties.size(), all_, [&](std::size_t i) {
      const auto& [kind, name, other] = census_.ties[i];
      const bool is_view = std::string_view(kind) == "storage";
      print_line({"  ", place_text(name), is_view ? " shares its storage with " : " is ",
                  place_text(other)});
    });
    print_needs();
    print_code();
  }

  void print_json() const {
    JsonReport report;
    report.add("file", input_.name());
    report.add("format", format());
    report.add("bytes", input_.file_size() ? Json(*input_.file_size()) : Json());
    report.add("codec", input_.preamble().codec_name());
    report.add("checksums", input_.preamble().has_hashes());
    std::map<std::string, std::string_view> notes(notes_.begin(), notes_.end());
    report.add("notes", notes);
    report.add("tensor_bytes", census_.total.bytes);
    report.add("parameters", census_.parameters);
    report.add_list("tree", tree_.size(), [&](std::size_t i) { return line_json(tree_.line(i)); });
    report.add_list("tensors", census_.tensors.size(),
                    [&](std::size_t i) { return entry_json(census_.tensors[i]); });
    report.add_list("ties", census_.ties.size(), [&](std::size_t i) {
      const auto& [kind, name, other] = census_.ties[i];
      return Json{{"kind", kind}, {"name", name}, {"other", other}};
    });
    add_needs(report);
    JsonReport::finish();
  }

 private:
  const char* format() const { return input_.from_safetensors() ? "safetensors" : "sealift"; }

  static void print_section(const char* title, std::size_t count, bool all,
                            FunctionRef<void(std::size_t)> print) {
    if (count == 0) return;
    print_heading(title);
    print_list(count, all, print);
  }

  static void print_heading(const char* title) {
    print_line({});
    print_line({title});
  }

  void print_summary() const {
    std::vector<std::string> facts{format()};
    if (input_.file_size()) facts.push_back(size_text(*input_.file_size()));
    if (!input_.from_safetensors())
      facts.push_back(concat({"codec ", input_.preamble().codec_name()}));
    facts.emplace_back(input_.preamble().has_hashes() ? "with checksums" : "no checksums");
    print_line({input_.name(), ": ", join(facts)});
    print_list(notes_.size(), all_, [&](std::size_t i) {
      print_line({"  ", clip(notes_[i].first), ": ", clip(notes_[i].second, all_ ? 1 << 20 : 80)});
    });

    const auto total_text = [](const Census::Total& total) {
      return concat({counted(total.tensors, "tensor"), ", ", size_text(total.bytes)});
    };
    print_line({});
    print_line(
        {total_text(census_.total),
         census_.parameters == 0 ? "" : concat({", ", counted(census_.parameters, "parameter")})});
    for (const auto* totals : {&census_.by_dtype, &census_.by_device}) {
      auto next = totals->begin();
      print_list(totals->size(), all_, [&](std::size_t) {
        print_line({"  ", clip(next->first), ": ", total_text(next->second)});
        ++next;
      });
    }
  }

  void print_tree() const {
    print_heading("Contents");
    bool is_cut = false;
    for (std::size_t i = 0; i < tree_.size(); ++i) {
      const Tree::Line line = tree_.line(i);
      is_cut |= line.hidden != 0;
      print_line(
          {std::string(2 * std::size_t{std::min(line.depth, 100U)} + 2, ' '), line.label,
           i == 0 ? "" : ": ", line.text, line.same_as.empty() ? "" : ", same as ", line.same_as,
           line.hidden == 0 ? "" : concat({" (", counted(line.hidden, "member"), " not shown)"})});
    }
    if (is_cut) print_line({"  See more with --at NAME, --depth N or --all."});
  }

  /// The lists that bear on trust are never shortened.
  void print_needs() const {
    if (!carried_.packages.empty())
      print_heading("Packages needed, and what a load takes from each");
    for (const auto& [name, package] : carried_.packages) {
      print_line({"  ", clip(name), package.version.empty() ? "" : " ", clip(package.version)});
      for (const std::string& imported : package.names) print_line({"    ", imported});
    }
    if (!carried_.registered_types.empty()) print_heading("Registered types needed");
    for (const std::string_view name : carried_.registered_types) print_line({"  ", clip(name)});
    print_values("Globals captured", carried_.globals);
    print_values("Defaults, closures and attributes of carried code", carried_.bound);
  }

  std::string literal(Value value) const {
    return Literal::of(graph_, value, all_ ? full_length : 400);
  }

  void print_values(const char* title, const std::vector<Carried::Global>& values) const {
    print_section(title, values.size(), true, [&](std::size_t i) {
      const auto& [name, value] = values[i];
      print_line({"  ", name, value ? " = " + literal(*value) : " was left out"});
    });
  }

  void print_code() const {
    print_heading("Carried code");
    if (carried_.classes.empty() && carried_.code.empty() && carried_.unshown.empty())
      print_line({"  none"});
    if (!carried_.code.empty()) {
      print_line(
          {"  The source is the sender's claim. A trusted load on the sender's minor version"});
      print_line(
          {"  of Python runs the bytecode beside it, and does not check that the two agree."});
    }
    for (const std::string& kind : carried_.unshown)
      print_line({"  NOT SHOWN: the code in ", kind});
    if (!carried_.classes.empty()) print_line({});
    for (const auto& [name, bases] : carried_.classes)
      print_line({"  class ", name, "(", join(bases), ")"});
    for (const Carried::Code& code : carried_.code) {
      print_line({});
      print_line({"  ", code.name, " (Python ", clip(code.python), ")",
                  code.source ? "" : ": NO SOURCE, only bytecode"});
      // The margin keeps a source from passing for other lines of the report.
      for (std::string_view rest = code.source.value_or(""); !rest.empty();) {
        const std::size_t end = std::min(rest.find('\n'), rest.size());
        print_line({"  | ", rest.substr(0, end)});
        rest.remove_prefix(std::min(end + 1, rest.size()));
      }
    }
  }

  static Json line_json(const Tree::Line& line) {
    Json out;
    out["depth"] = line.depth;
    out["label"] = line.label;
    out["value"] = line.text;
    if (!line.same_as.empty()) out["same_as"] = line.same_as;
    if (line.hidden != 0) out["hidden"] = line.hidden;
    return out;
  }

  Json entry_json(const NamedTensor& entry) const {
    const TensorEntry& tensor = graph_.tensors[entry.tensor];
    Json out = tensor_json(graph_, tensor);
    out["name"] = entry.name;
    out["bytes"] = tensor_bytes(graph_, tensor);
    out["parameter"] = (tensor.flags & TensorEntry::parameter) != 0;
    out["requires_grad"] = (tensor.flags & TensorEntry::requires_grad) != 0;
    return out;
  }

  void add_values(JsonReport& report, const char* key,
                  const std::vector<Carried::Global>& values) const {
    report.add_list(key, values.size(), [&](std::size_t i) {
      const auto& [name, value] = values[i];
      return Json{{"name", name}, {"value", value ? Json(literal(*value)) : Json()}};
    });
  }

  void add_needs(JsonReport& report) const {
    auto package = carried_.packages.begin();
    report.add_list("packages", carried_.packages.size(), [&](std::size_t) {
      const auto& [name, used] = *package++;
      return Json{{"name", name}, {"version", used.version}, {"imports", used.names}};
    });
    report.add("registered_types", carried_.registered_types);
    add_values(report, "globals", carried_.globals);
    add_values(report, "bound_values", carried_.bound);
    report.add_list("classes", carried_.classes.size(), [&](std::size_t i) {
      return Json{{"name", carried_.classes[i].name}, {"bases", carried_.classes[i].bases}};
    });
    report.add_list("code", carried_.code.size(), [&](std::size_t i) {
      const Carried::Code& code = carried_.code[i];
      return Json{{"name", code.name},
                  {"python", code.python},
                  {"claimed_source", code.source ? Json(*code.source) : Json()}};
    });
    report.add("code_not_shown", carried_.unshown);
  }

  const Input& input_;
  const Graph& graph_;
  bool all_;
  Census census_;
  Tree tree_;
  Carried carried_;
  std::vector<std::pair<std::string_view, std::string_view>> notes_;
};

inline Status inspect(const Options& options) {
  Input input(options.inputs[0], options.at, Input::Need::manifest);
  const Inspection found(input, options);
  options.json ? found.print_json() : found.print_text();
  return Status::success;
}

}  // namespace sealift::cli
