// Which device each buffer of a message goes to.
#pragma once

#include <algorithm>
#include <charconv>
#include <functional>
#include <map>
#include <sealift/base/table.hpp>
#include <sealift/device/device_map.hpp>
#include <sealift/graph/graph.hpp>

namespace sealift::core {

/// "cuda:1", or without an index, "cuda".
struct DeviceName {
  std::string type;
  int index = -1;

  /// The type is empty if the name is malformed.
  static DeviceName parse(std::string_view name) {
    const std::size_t colon = name.find(':');
    DeviceName parsed{std::string(name.substr(0, colon))};
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || c == '_'; };
    if (!std::ranges::all_of(parsed.type, is_letter)) return {};
    if (colon == std::string_view::npos) return parsed;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, parsed.index);
    if (error != std::errc() || stop != end || parsed.index < 0) return {};
    return parsed.is_cpu() ? DeviceName{"cpu"} : parsed;
  }

  bool is_cpu() const { return type == "cpu"; }
  std::string str() const { return index < 0 ? type : text({type.c_str(), ":", index}); }
};

/// What a framework knows of this machine. Asked only about types that something may go to.
struct Machine {
  std::function<int(const std::string& type)> count;
  std::function<int(const std::string& type)> current;
};

class Placement {
 public:
  /// Refuses a map that asks for a device that is absent.
  Placement(const DeviceMap& map, Machine machine) : machine_(std::move(machine)) {
    map.for_each([&](std::string_view from, std::string_view to) {
      const DeviceName target = checked(to);
      if (const int present = count(target.type); std::max(target.index, 0) >= present) {
        fail(ErrorKind::invalid, {"the device '", to, "' was asked for, but this process has ",
                                  present, " of that type"});
      }
      asked_[from == DeviceMap::any ? DeviceMap::any : checked(from).str()] = target;
    });
  }

  /// Where a device that was saved is now. It has no index only if it was saved or asked for so.
  const DeviceName& of_device(std::string_view name) {
    auto found = known_.find(name);
    if (found == known_.end()) found = known_.emplace(name, choose(DeviceName::parse(name))).first;
    return found->second;
  }

  /// A generator's state fits only its own type of device, so one for the CPU stays there.
  const DeviceName& of_generator(std::string_view name) {
    const DeviceName& target = of_device(name);
    return target.type == DeviceName::parse(name).type ? target : cpu_;
  }

  /// Has an index, unless it is the CPU or meta.
  const DeviceName& of_buffer(const Graph& graph, u32 buffer) {
    const std::string_view saved = graph.string(graph.buffers[buffer].device);
    const DeviceName& target = indexed(saved);
    if (target.is_cpu() || saved != "cpu") return target;
    if (stays_.empty()) find_what_stays(graph);
    return stays_[buffer] ? cpu_ : target;
  }

  const DeviceName& of_tensor(const Graph& graph, const TensorEntry& tensor) {
    return tensor.buffer == no_index ? indexed(graph.device(tensor))
                                     : of_buffer(graph, tensor.buffer);
  }

 private:
  const DeviceName& indexed(std::string_view saved) {
    const DeviceName& target = of_device(saved);
    if (target.index >= 0 || is_virtual(target.type)) return target;
    const auto [current, is_new] = current_.try_emplace(target.type, target);
    if (is_new) current->second.index = machine_.current(target.type);
    return current->second;
  }

  static bool is_virtual(const std::string& type) { return type == "cpu" || type == "meta"; }

  static DeviceName checked(std::string_view name) {
    DeviceName parsed = DeviceName::parse(name);
    if (parsed.type.empty()) {
      fail(ErrorKind::invalid, {"'", name, "' is not a device, such as 'cpu', 'cuda' or 'cuda:1'"});
    }
    return parsed;
  }

  int count(const std::string& type) const { return is_virtual(type) ? 1 : machine_.count(type); }

  DeviceName choose(const DeviceName& saved) const {
    if (saved.type == "meta") return saved;
    for (const std::string& key : {saved.str(), saved.type, std::string(DeviceMap::any)}) {
      if (const auto found = asked_.find(key); found != asked_.end()) return found->second;
    }
    const int present = saved.type.empty() ? 0 : count(saved.type);
    if (present == 0) return cpu_;
    return saved.index < present ? saved : DeviceName{saved.type, machine_.current(saved.type)};
  }

  /// torch needs RNG states and optimizers' step counters on the CPU, in a state dict too. Only
  /// their looks tell them apart, and what is part of a tensor or a module is neither.
  void find_what_stays(const Graph& graph) {
    stays_.extend_filled(graph.buffers.size(), 0);
    const auto mark = [&](Value value, bool stays) {
      const u32 buffer = value.tag == Tag::tensor ? graph.tensors[value.word].buffer : no_index;
      if (buffer != no_index) stays_[buffer] = stays;
    };
    for (u32 i = 0; i < graph.tensors.size(); ++i) {
      if (is_like_rng_state(graph, graph.tensors[i])) mark({Tag::tensor, i}, true);
    }
    for (const Node& node : graph.nodes) {
      for (u32 i = 0; node.kind == Kind::dict && i < node.count; i += 2) {
        const Value key = graph.child(node, i);
        const Value value = graph.child(node, i + 1);
        const bool is_scalar = value.tag == Tag::tensor && graph.tensors[value.word].rank == 0;
        if (is_scalar && key.tag == Tag::string && graph.string(key.index()) == "step")
          mark(value, true);
      }
      if (graph.type_name(node) == "torch.Generator") mark(graph.field(node, "state"), true);
    }
    for (const TensorEntry& tensor : graph.tensors) {
      const Node* parts = tensor.extras == no_index ? nullptr : &graph.nodes[tensor.extras];
      for (u32 i = 0; parts && i < parts->count; ++i) mark(graph.child(*parts, i), false);
    }
    for (const Node& node : graph.nodes) {
      for (const char* table : {"parameters", "buffers"}) {
        const Node* members = node.kind == Kind::module
                                  ? graph.node_of(graph.field(node, table), Kind::dict)
                                  : nullptr;
        for (u32 i = 1; members && i < members->count; i += 2)
          mark(graph.child(*members, i), false);
      }
    }
  }

  /// The sizes are those of the CPU's generator, of CUDA's and XPU's, and of MPS's.
  static bool is_like_rng_state(const Graph& graph, const TensorEntry& tensor) {
    const i64 size = tensor.rank == 1 ? graph.shape(tensor)[0] : 0;
    return (size == 5056 || size == 16 || size == 44) && graph.string(tensor.dtype) == "uint8";
  }

  Machine machine_;
  const DeviceName cpu_{"cpu"};
  std::map<std::string, DeviceName> asked_;
  std::map<std::string, DeviceName, std::less<>> known_;
  std::map<std::string, DeviceName> current_;
  Table<bool> stays_;
};

}  // namespace sealift::core
