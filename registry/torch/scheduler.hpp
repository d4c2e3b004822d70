// A scheduler holds a reference to its optimizer that cannot be read or rebound, so it is restored
// and never rebuilt.
#pragma once

#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <torch/optim/schedulers/step_lr.h>

#include <sealift/registry/std/scalars.hpp>
#include <sealift/registry/std/sequences.hpp>
#include <sealift/registry/torch/hierarchy.hpp>

namespace sealift::core {

using torch::optim::LRScheduler;
using torch::optim::StepLR;
using Plateau = torch::optim::ReduceLROnPlateauScheduler;

// LibTorch gives no access to a scheduler's state. An explicit instantiation may name private
// members, and passes them out through a friend. If LibTorch renames one, this fails to compile.
namespace {

template <class Scheduler>
struct Private {};

constexpr auto members_of(Private<LRScheduler>);
constexpr auto members_of(Private<StepLR>);
constexpr auto members_of(Private<Plateau>);

template <class Scheduler, auto... Members>
struct Expose {
  friend constexpr auto members_of(Private<Scheduler>) { return std::tuple(Members...); }
};

template struct Expose<LRScheduler, &LRScheduler::step_count_>;
template struct Expose<StepLR, &StepLR::step_size_, &StepLR::gamma_>;
template struct Expose<Plateau, &Plateau::mode, &Plateau::mode_worse, &Plateau::factor,
                       &Plateau::patience, &Plateau::threshold, &Plateau::threshold_mode,
                       &Plateau::cooldown, &Plateau::cooldown_counter, &Plateau::min_lrs,
                       &Plateau::eps, &Plateau::best, &Plateau::last_epoch,
                       &Plateau::num_bad_epochs>;

}  // namespace

/// Calls `visit(name, member)` for the members of `Scheduler` that are exposed above.
template <class Scheduler, class Visit>
void visit_private(Scheduler& scheduler, std::initializer_list<std::string_view> names,
                   Visit visit) {
  constexpr auto members = members_of(Private<Scheduler>());
  const auto* name = names.begin();
  std::apply([&](auto... member) { (visit(*name++, scheduler.*member), ...); }, members);
}

template <class Visit>
void visit_scheduler(LRScheduler& scheduler, Visit visit) {
  visit_private(scheduler, {"step_count"}, visit);
  if (auto* step = dynamic_cast<StepLR*>(&scheduler))
    visit_private(*step, {"step_size", "gamma"}, visit);
}

template <class Visit>
void visit_scheduler(Plateau& scheduler, Visit visit) {
  visit_private(
      scheduler,
      {"mode", "mode_worse", "factor", "patience", "threshold", "threshold_mode", "cooldown",
       "cooldown_counter", "min_lrs", "eps", "best", "last_epoch", "num_bad_epochs"},
      visit);
}

template <class T>
  requires std::derived_from<T, LRScheduler> || std::derived_from<T, Plateau>
struct Adapter<T> {
  using Root = std::conditional_t<std::derived_from<T, Plateau>, Plateau, LRScheduler>;
  static constexpr bool has_default = false;
  static constexpr bool required = true;

  static Value write(Writer& writer, const T& scheduler) {
    RecordWriter record(writer);
    visit_scheduler(const_cast<T&>(scheduler),
                    [&](std::string_view name, const auto& member) { record.add(name, member); });
    record.add_value("extra", write_extra_state(writer, scheduler));
    return record.close(demangle(typeid(scheduler)), 1, Kind::scheduler);
  }

  [[noreturn]] static std::unique_ptr<Root> make(Reader& reader, Value /*value*/) {
    reader.fail(
        ErrorKind::unsupported,
        {"a scheduler cannot be rebuilt; build it on its optimizer and call sealift::restore"});
  }
  static T read(Reader& reader, Value value) { make(reader, value); }

  static void restore(Reader& reader, Value value, T& target) {
    auto& restorer = reader.state<Restorer>();
    RecordReader record(reader, value, "a scheduler", Kind::scheduler);
    visit_scheduler(target, [&]<class Member>(std::string_view name, Member& member) {
      if constexpr (std::is_const_v<Member>) {
        Value saved;
        if (record.take(name, saved) && reader.read<Member>(saved) == member) return;
        restorer.mismatch({"is fixed at construction, and the message has another"}, name);
      } else {
        restorer.restore_field(record, name, member);
      }
    });
    read_extra_state(reader, record.require("extra"), target, &restorer);
    restorer.finish_record(record);
  }
};

}  // namespace sealift::core
