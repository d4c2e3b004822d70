#pragma once

#include <deque>
#include <sealift/registry/torch/optimizer.hpp>

namespace sealift::core {

/// The new state of one live optimizer: worked out during the check, and moved in afterwards.
class OptimizerPlan {
 public:
  OptimizerPlan(Reader& reader, const SavedOptimizer& saved, const Algorithm& algorithm,
                Optimizer& target)
      : reader_(reader),
        restorer_(reader.state<Restorer>()),
        saved_(saved),
        algorithm_(algorithm),
        target_(target) {
    for (std::size_t i = 0; i < saved.groups.size(); ++i) {
      for (std::size_t j = 0; j < saved.groups[i].parameters.size(); ++j) {
        places_.try_emplace(saved.groups[i].parameters[j].word, Place{i, j});
      }
    }
    static_cast<void>(algorithm.read_options(reader, saved.defaults));
    for (std::size_t i = 0; i < target.param_groups().size(); ++i)
      plan_group(target.param_groups()[i], i);
    for (const auto& [tensor, place] : places_) {
      if (!place.taken_by) restorer_.unexpected(label(place.group, place.position));
    }
  }

  void apply() {
    if (std::exchange(is_applied_, true)) return;
    reader_.state<TensorRestorer>().commit();
    Fields::read(reader_, saved_.defaults, algorithm_.name, nullptr,
                 [&](Fields& fields) { algorithm_.describe_options(fields, target_.defaults()); });
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      auto& group = target_.param_groups()[i];
      if (groups_[i].options) group.set_options(std::move(groups_[i].options));
      if (!groups_[i].reordered.empty()) group.params() = std::move(groups_[i].reordered);
    }
    for (auto& [parameter, state] : states_) {
      if (!state) target_.state().erase(parameter);
      if (state) target_.state()[parameter] = std::move(state);
    }
  }

 private:
  struct Place {
    std::size_t group;
    std::size_t position;
    const c10::TensorImpl* taken_by = nullptr;
  };
  struct Group {
    std::unique_ptr<OptimizerOptions> options;
    std::vector<at::Tensor> reordered;
  };

  static std::string label(std::size_t group, std::size_t position) {
    return text({"param_groups[", group, "].params[", position, "]"});
  }

  void plan_group(const torch::optim::OptimizerParamGroup& group, std::size_t number) {
    const std::vector<at::Tensor>& parameters = group.params();
    std::vector<std::pair<const Place*, at::Tensor>> matched;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (const Place* place = take_place(parameters[i], label(number, i)))
        matched.emplace_back(place, parameters[i]);
    }
    Group& plan = groups_.emplace_back();
    const std::size_t source = matched.empty() ? number : matched.front().first->group;
    if (std::ranges::any_of(matched,
                            [&](const auto& pair) { return pair.first->group != source; })) {
      restorer_.mismatch({"has parameters that the message has in different groups"},
                         text({"param_groups[", number, "]"}));
    } else if (!matched.empty() || (parameters.empty() && source < saved_.groups.size())) {
      plan.options = algorithm_.read_options(reader_, saved_.groups[source].options);
    }
    if (algorithm_.type == typeid(torch::optim::LBFGS)) {
      // Its history is of all parameters joined, in their saved order.
      if (matched.size() != parameters.size() || matched.size() != places_.size()) return;
      std::ranges::sort(matched, {}, [](const auto& pair) { return pair.first->position; });
      for (const auto& [place, parameter] : matched) plan.reordered.push_back(parameter);
    }
    for (const auto& [place, parameter] : matched) {
      const Value saved = saved_.groups[place->group].parameters[place->position];
      const c10::InferenceMode mode(inference_mode_for(parameter));
      const TensorReader::Destination beside_it(reader_.state<TensorReader>(), parameter.device());
      recycle_state(parameter, saved);
      states_.emplace_back(parameter.unsafeGetTensorImpl(),
                           saved_.state(reader_, algorithm_, saved));
    }
  }

  /// Lets the saved state take the memory of the state that it replaces.
  void recycle_state(const at::Tensor& parameter, Value saved) {
    const auto old = target_.state().find(parameter.unsafeGetTensorImpl());
    const auto state = saved_.states.find(saved.identity());
    if (old == target_.state().end() || !old->second || state == saved_.states.end()) return;
    RecordReader record(reader_, state->second, algorithm_.name);
    const auto recycle = [&](std::string_view name, const at::Tensor& tensor) {
      if (Value value; record.take(name, value))
        reader_.state<TensorRestorer>().recycle(value, tensor);
    };
    algorithm_.visit_state({recycle}, *old->second);
  }

  /// Where the message has `parameter`; null, and reported, if it doesn't.
  const Place* take_place(const at::Tensor& parameter, const std::string& name) {
    const Value* source = reader_.state<TensorRestorer>().source_of(parameter);
    const auto found = source ? places_.find(source->word) : places_.end();
    Place* place = found != places_.end() ? &found->second
                   : source               ? nullptr
                                          : find_by_values(parameter);
    if (!place && source) {
      restorer_.missing(name);
    } else if (!place) {
      restorer_.mismatch(
          {"is not restored in this call, and equals no saved parameter; restore the "
           "model together with its optimizer, or before it"},
          name);
    } else if (place->taken_by && place->taken_by != parameter.unsafeGetTensorImpl()) {
      restorer_.mismatch({"is tied to another parameter in the message, but not in the target"},
                         name);
      return nullptr;
    } else {
      place->taken_by = parameter.unsafeGetTensorImpl();
    }
    return place;
  }

  /// A parameter that was restored earlier has exactly its saved values, which identify it where a
  /// position would only be a guess. Equal parameters are taken in order.
  Place* find_by_values(const at::Tensor& parameter) {
    if (!by_values_) {
      by_values_.emplace();
      auto& tensors = reader_.state<TensorReader>();
      for (const SavedOptimizer::Group& group : saved_.groups) {
        for (const Value value : group.parameters) {
          if (tensors.find(value)) continue;
          const TensorEntry& entry = tensors.entry(value);
          const bool in_use = entry.buffer == no_index || tensors.has_storage(entry.buffer);
          (*by_values_)[fingerprint(tensors.values_on_host(entry))].push_back(
              &places_.at(value.word));
          if (!in_use) tensors.release(entry.buffer);
        }
      }
    }
    std::deque<Place*>& equal = (*by_values_)[fingerprint(parameter)];
    if (equal.empty()) return nullptr;
    Place* place = equal.front();
    equal.pop_front();
    return place;
  }

  static std::string fingerprint(const at::Tensor& tensor) {
    const at::Tensor bits = TensorRestorer::bits(tensor);
    return c10::str(tensor.scalar_type(), tensor.sizes(),
                    hash(bits.const_data_ptr(), bits.nbytes()));
  }

  Reader& reader_;
  Restorer& restorer_;
  SavedOptimizer saved_;
  const Algorithm& algorithm_;
  Optimizer& target_;
  bool is_applied_ = false;
  std::map<u64, Place> places_;  ///< By saved tensor.
  std::optional<std::map<std::string, std::deque<Place*>>> by_values_;
  std::vector<Group> groups_;
  std::vector<std::pair<void*, std::unique_ptr<OptimizerParamState>>> states_;
};

struct OptimizerPlans final : Walk::State {
  explicit OptimizerPlans(Reader& /*reader*/) {}
  std::map<const Optimizer*, OptimizerPlan> plans;
};

inline void restore_optimizer(Reader& reader, Value value, Optimizer& target) {
  auto& restorer = reader.state<Restorer>();
  auto& plans = reader.state<OptimizerPlans>().plans;
  const SavedOptimizer saved(reader, value);
  const Algorithm& algorithm = algorithm_of(reader, target);
  if (saved.algorithm != algorithm.name) {
    return restorer.mismatch(
        {"is a ", algorithm.name, ", but the message has a ", saved.algorithm});
  }
  if (restorer.phase != Restorer::Phase::match) {
    OptimizerPlan& plan =
        plans.try_emplace(&target, reader, saved, algorithm, target).first->second;
    if (restorer.phase == Restorer::Phase::apply) plan.apply();
  }
  read_extra_state(reader, saved.extra, target, &restorer);
}

}  // namespace sealift::core
