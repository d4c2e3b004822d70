#pragma once

#include <initializer_list>
#include <sealift/error.hpp>
#include <string>

namespace sealift {

/// Where to put tensors: one device for all, or pairs of a saved device and its replacement. A
/// device is a name such as "cuda:1", a torch::Device or a torch::DeviceType.
class DeviceMap {
 public:
  class Name {
   public:
    Name(const char* name) : text_(name) {}
    Name(std::string_view name) : text_(name) {}
    Name(const std::string& name) : Name(std::string_view(name)) {}
    template <class TorchDevice>
      requires requires(TorchDevice device) { device.has_index(); }
    Name(const TorchDevice& device) : text_(device.str()) {}
    template <class TorchType>
      requires requires(TorchType type) { DeviceTypeName(type, true); }
    Name(TorchType type) : text_(DeviceTypeName(type, true)) {}

   private:
    friend DeviceMap;
    std::string text_;
  };

  /// `from` may be a type, such as "cuda", which stands for all its devices that have no pair.
  struct Pair {
    Name from;
    Name to;
  };

  DeviceMap() = default;
  template <std::convertible_to<Name> Given>
  DeviceMap(const Given& device) {
    add({any, device});
  }
  DeviceMap(std::initializer_list<Pair> pairs) {
    for (const Pair& pair : pairs) add(pair);
  }

  void add(const Pair& pair) {
    names_.append(pair.from.text_).append(1, '\0').append(pair.to.text_).append(1, '\0');
  }
  bool empty() const { return names_.empty(); }

  void for_each(core::FunctionRef<void(std::string_view from, std::string_view to)> visit) const {
    for (const char* next = names_.c_str(); next < names_.data() + names_.size();) {
      const std::string_view from(next);
      const std::string_view to(next + from.size() + 1);
      visit(from, to);
      next = to.data() + to.size() + 1;
    }
  }

  /// As a `from`, every device that has no other pair.
  static constexpr const char* any = "*";

 private:
  std::string names_;
};

}  // namespace sealift
