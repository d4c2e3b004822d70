// The core's checkpoints. Its calls run without the GIL, and take it back to call Python.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <sealift/checkpoint/order.hpp>
#include <sealift/checkpoint/series.hpp>

#include "python.hpp"

namespace sealift::python {

/// A destination for write() that takes the graph itself. It is valid during one save.
struct Handover {
  Series::Take take;

  nb::object operator()(Builder& builder) const {
    {
      const BulkWork work;
      take(builder);
    }
    return nb::none();
  }
};

inline Ranks ranks_of(unsigned rank, unsigned count, nb::object minimum) {
  return {rank, count, [minimum = std::move(minimum)](std::span<i64> values) {
            const nb::gil_scoped_acquire lock;
            const nb::object least = minimum(std::vector<i64>(values.begin(), values.end()));
            for (std::size_t i = 0; i < values.size(); ++i) values[i] = nb::cast<i64>(least[i]);
          }};
}

inline nb::bytes as_path(const std::string& path) {
  return nb::bytes(path.data(), path.size());
}

inline void save_step(Series& series, i64 step, const RandomStates& random, nb::handle write) {
  series.save(step, random, [&](Series::Take take) {
    const nb::gil_scoped_acquire lock;
    write(Handover{take});
  });
}

inline i64 restore_step(Series& series, std::optional<i64> wanted, nb::handle apply) {
  return series.restore(wanted, [&](const std::string& path, const RandomStates& random) {
    const nb::gil_scoped_acquire lock;
    apply(as_path(path), random);
  });
}

/// An exception in an exit handler leaves the status at 0. This changes it, after all else has run.
inline void fail_at_exit() {
  [[maybe_unused]] static const int once = Py_AtExit([] {
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

inline void bind_checkpoints(nb::module_& module) {
  using Unlocked = nb::call_guard<BulkWork>;
  const nb::class_<Handover> handover(module, "Handover");
  nb::class_<Series>(module, "Series")
      .def("__init__",
           [](Series* self, const nb::bytes& folder, std::size_t keep, bool background,
              const std::string& codec, i64 steps, double seconds, unsigned rank, unsigned ranks,
              nb::object minimum) {
             new (self)
                 Series({folder.c_str(), folder.size()}, {keep, background, codec, nullptr, 0},
                        {steps, seconds, {}}, ranks_of(rank, ranks, std::move(minimum)));
           })
      .def("save", &save_step, Unlocked())
      .def("restore", &restore_step, nb::arg().none(), nb::arg(), Unlocked())
      .def("is_due", &Series::is_due, Unlocked())
      .def("wait", &Series::wait, Unlocked())
      .def("close", &Series::close, Unlocked())
      .def("steps", [](const Series& self) { return self.folder().steps(); })
      .def("path", [](const Series& self, i64 step) { return as_path(self.folder().path(step)); })
      .def("skipped", [](const Series& self) {
        nb::dict reasons;
        for (const auto& [step, reason] : self.skipped())
          reasons[nb::int_(step)] = lenient_string(reason);
        return reasons;
      });
  module.def("fail_at_exit", &fail_at_exit);
  module.def("epoch_order", [](u64 size, bool shuffle, u64 seed, u64 epoch, u32 rank, u32 ranks) {
    const std::vector<i64> order = epoch_order(size, shuffle, seed, epoch, rank, ranks);
    return nb::bytes(order.data(), order.size() * sizeof(i64));
  });
}

}  // namespace sealift::python
