#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace sealift::core {

/// Maps names to what they would be without the wrappers that DataParallel, DDP and torch.compile
/// add. A level is a wrapper if everything in it lies under "module." or "_orig_mod.".
class Unwrapper {
 public:
  /// `tensors` are pairs whose names outlive this.
  template <class Named>
  explicit Unwrapper(const Named& tensors) {
    for (const auto& [name, tensor] : tensors) {
      for (std::size_t at = 0; at != std::string::npos;) {
        const std::string_view step = next_step(name, at);
        const auto [level, is_new] = sole_steps_.try_emplace(name.substr(0, at), step);
        if (level->second != step) level->second = {};
        at = step.ends_with('.') ? at + step.size() : std::string::npos;
      }
    }
  }

  std::string operator()(const std::string& name) const {
    std::string plain;
    for (std::size_t at = 0; at < name.size();) {
      const std::string_view step = next_step(name, at);
      const auto level = sole_steps_.find(name.substr(0, at));
      const bool is_wrapper = (step == "module." || step == "_orig_mod.") &&
                              level != sole_steps_.end() && level->second == step;
      if (!is_wrapper) plain += step;
      at += step.size();
    }
    return plain;
  }

 private:
  static std::string_view next_step(std::string_view name, std::size_t at) {
    const std::size_t dot = name.find('.', at);
    return name.substr(at, dot == std::string::npos ? dot : dot + 1 - at);
  }

  std::unordered_map<std::string, std::string_view> sole_steps_;
};

}  // namespace sealift::core
