// Modules and tensors, against LibTorch's own serialization. Files go in the working folder.
#include <torch/torch.h>
#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include <filesystem>
#include <fstream>
#include <sealift/torch.hpp>
#include <thread>

#include "measure.hpp"

namespace tensors {

namespace nn = torch::nn;
namespace os = sealift::core::system;

struct Size {
  std::int64_t layers;
  std::int64_t width;
  bool attention;
};

struct ModelImpl : nn::Module {
  explicit ModelImpl(Size given) : size(given) {
    for (std::int64_t i = 0; i < size.layers; ++i) {
      if (size.attention) {
        layers->push_back(nn::TransformerEncoderLayer(
            nn::TransformerEncoderLayerOptions(size.width, 4).dim_feedforward(4 * size.width)));
      } else {
        layers->push_back(nn::Linear(size.width, size.width));
      }
    }
    register_module("layers", layers);
  }

  Size size;
  nn::ModuleList layers;
};
TORCH_MODULE(Model);

/// Removes its file at both ends of its life, so that no row pays for deleting another's.
struct File {
  explicit File(std::string name) : path(std::move(name)) { std::filesystem::remove(path); }
  ~File() { std::remove(path.c_str()); }
  std::string path;
};

/// A model, a second one to read into, and the first in both formats: built on first use.
struct Fixture {
  Fixture(Size size, const std::string& name)
      : model(size), target(size), ours(name + ".slift"), theirs(name + ".pt") {
    sealift::save(model, ours.path);
    torch::save(model, theirs.path);
    ::sync();
  }

  /// Compares without torch's kernels, whose threads would spin on into the next timing.
  void check(const Model& back) const {
    const torch::Tensor saved = model->parameters().front();
    require(
        std::memcmp(back->parameters().front().data_ptr(), saved.data_ptr(), saved.nbytes()) == 0,
        "model");
  }

  /// Times reading into the target. Its old memory is freed outside the timing, as sealift's is.
  void time_reading(const Timer& time, const std::function<void()>& read) const {
    std::vector<torch::Tensor> old;
    for (const torch::Tensor& parameter : target->parameters()) old.push_back(parameter.detach());
    std::memset(old.front().data_ptr(), 0, old.front().nbytes());
    time(read);
    check(target);
  }

  void time_building(const Timer& time, const std::function<Model()>& build) const {
    Model back = nullptr;
    time([&] { back = build(); });
    check(back);
  }

  Model model;
  Model target;
  File ours;
  File theirs;
};

using Row = std::function<void(Fixture&, const Timer&)>;
using AddRow = std::function<void(const std::string& work, const std::string& who, const Row&)>;

AddRow rows_for(const std::string& name, Size size) {
  const auto fixture = std::make_shared<std::optional<Fixture>>();
  return [=](const std::string& work, const std::string& who, const Row& row) {
    add_row(name + ": " + work, who, [=](const Timer& time) {
      if (!*fixture) fixture->emplace(size, "bench-" + std::to_string(size.width));
      row(**fixture, time);
    });
  };
}

/// Leaves the heap as a new process has it. Memory that a process has freed is reused without page
/// faults, which are most of the cost of a load.
void release_free_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

/// The fastest durable write that we know: no format and no hash.
void write_bare(const Model& model, const std::string& path) {
  constexpr std::size_t piece = 4 << 20;
  const os::OwnedFd file(os::open(path.c_str(), O_WRONLY | O_CREAT, 0644));
  std::size_t total = 0;
  for (const torch::Tensor& tensor : model->parameters()) total += tensor.nbytes();
  os::preallocate_hint(file.get(), 0, total);
  std::size_t written = 0;
  std::size_t flushed = 0;
  for (const torch::Tensor& tensor : model->parameters()) {
    std::span left(static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes());
    while (!left.empty()) {
      const std::size_t size = std::min(left.size(), flushed + piece - written);
      os::write(file.get(), left.first(size));
      left = left.subspan(size);
      written += size;
      if (written == flushed + piece)
        os::write_back_hint(file.get(), std::exchange(flushed, written), piece);
    }
  }
  os::sync(file.get());
}

/// The fastest read into new memory that we know: no format and no hash, on all threads.
sealift::core::Block read_bare(const std::string& path) {
  namespace core = sealift::core;
  constexpr std::size_t piece = 8 << 20;
  core::FileSource file(path.c_str(), false);
  const std::size_t size = file.size();
  core::Block memory = core::allocate(size);
  core::Crew::run(
      (size + piece - 1) / piece, core::thread_count(size, false, 0), false, [&](core::Crew& crew) {
        for (std::size_t i = 0; crew.next(i);) {
          const std::span room(memory.data + i * piece, std::min(piece, size - i * piece));
          require(file.read(i * piece, room) == room.size(), "read");
        }
      });
  return memory;
}

void add_file_rows(const AddRow& add) {
  add("durable save", "sealift", [](Fixture& with, const Timer& time) {
    const File file("bench.out");
    time([&] { sealift::save(with.model, file.path); });
  });
  add("durable save", "torch::save + fsync", [](Fixture& with, const Timer& time) {
    const File file("bench.out");
    time([&] {
      torch::save(with.model, file.path);
      os::sync(os::OwnedFd(os::open(file.path.c_str(), O_WRONLY)).get());
    });
  });
  add("durable save", "bare pipelined write", [](Fixture& with, const Timer& time) {
    const File file("bench.out");
    time([&] { write_bare(with.model, file.path); });
  });
  add("load", "sealift", [](Fixture& with, const Timer& time) {
    release_free_memory();
    with.time_building(time, [&] { return sealift::load<Model>(with.ours.path); });
  });
  add("load", "bare read", [](Fixture& with, const Timer& time) {
    release_free_memory();
    sealift::core::Block memory;
    time([&] { memory = read_bare(with.ours.path); });
  });
  add("load", "sealift, mapped", [](Fixture& with, const Timer& time) {
    with.time_building(time, [&] { return sealift::load<Model>(with.ours.path, {.mmap = true}); });
  });
  add("load", "sealift::restore", [](Fixture& with, const Timer& time) {
    with.time_reading(time, [&] { sealift::restore(with.target, with.ours.path); });
  });
  add("load", "torch::load", [](Fixture& with, const Timer& time) {
    release_free_memory();
    with.time_reading(time, [&] { torch::load(with.target, with.theirs.path); });
  });
  add("load", "torch::load, used heap", [](Fixture& with, const Timer& time) {
    with.time_reading(time, [&] { torch::load(with.target, with.theirs.path); });
  });
}

void add_memory_rows(const AddRow& add) {
  add("round trip", "sealift", [](Fixture& with, const Timer& time) {
    with.time_building(time,
                       [&] { return sealift::deserialize<Model>(sealift::serialize(with.model)); });
  });
  add("round trip", "sealift, bytes", [](Fixture& with, const Timer& time) {
    with.time_building(time,
                       [&] { return sealift::deserialize<Model>(sealift::to_bytes(with.model)); });
  });
  add("round trip", "sealift, pipe", [](Fixture& with, const Timer& time) {
    int ends[2];
    require(::pipe(ends) == 0, "pipe");
    const os::OwnedFd in(ends[0]);
    const os::OwnedFd out(ends[1]);
    with.time_building(time, [&] {
      const std::jthread sender(
          [&] { sealift::serialize(with.model, sealift::Descriptor{out.get()}); });
      return sealift::deserialize<Model>(sealift::Descriptor{in.get()});
    });
  });
  add("round trip", "sealift::restore", [](Fixture& with, const Timer& time) {
    with.time_reading(time, [&] { sealift::restore(with.target, sealift::serialize(with.model)); });
  });
  add("round trip", "torch::save + load", [](Fixture& with, const Timer& time) {
    with.time_reading(time, [&] {
      std::stringstream stream;
      torch::save(with.model, stream);
      torch::load(with.target, stream);
    });
  });
}

void add_list_rows() {
  using Tensors = std::vector<torch::Tensor>;
  Tensors list;
  for (int i = 0; i < 2000; ++i) list.push_back(torch::randn({1 + i % 15, 16}));
  const auto add = [&](const char* who, const std::function<void(const Tensors&, Tensors&)>& trip) {
    add_row("2,000 small tensors: round trip", who, [=](const Timer& time) {
      Tensors back;
      time([&] { trip(list, back); });
      require(back.back().equal(list.back()), "tensors");
    });
  };
  add("sealift", [](const Tensors& from, Tensors& to) {
    to = sealift::deserialize<Tensors>(sealift::to_bytes(from));
  });
  add("torch::save + load", [](const Tensors& from, Tensors& to) {
    std::stringstream stream;
    torch::save(from, stream);
    torch::load(to, stream);
  });
}

double status_mb(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kilobytes;
  }
  return kilobytes * 1024 / 1e6;
}

double peak_growth_mb(const std::function<void()>& action) {
  release_free_memory();  // It would hide growth.
  std::ofstream("/proc/self/clear_refs") << "5";
  const double before = status_mb("VmRSS:");
  action();
  return status_mb("VmHWM:") - before;
}

}  // namespace tensors

void add_tensor_rows() {
  using namespace tensors;
  sealift::registry().add_module<Model>("bench.Model", &ModelImpl::size);
  for (const AddRow& add : {rows_for("340 MB transformer", {12, 768, true}),
                            rows_for("11 MB transformer", {6, 196, true})}) {
    add_file_rows(add);
    add_memory_rows(add);
  }
  add_memory_rows(rows_for("1,000 small layers", {1000, 15, false}));
  add_memory_rows(rows_for("4 small layers", {4, 32, false}));
  add_list_rows();
}

void report_scaling() {
  using namespace tensors;
  using State = std::map<std::string, torch::Tensor>;
  if (status_mb("VmRSS:") == 0) return;  // Only Linux reports it.
  std::printf("\n| Tensors | MB | Codec | Save, ms | Load, ms | Restore, ms ");
  std::printf(
      "| Extra MB in save | In load | In restore |\n|---|---|---|---|---|---|---|---|---|\n");
  const std::tuple<int, int, const char*> inputs[] = {
      {10'000, 16, "none"},     {100'000, 16, "none"},    {1'000'000, 16, "none"},
      {100, 2'500'000, "none"}, {800, 2'500'000, "none"}, {800, 2'500'000, "float"}};
  for (const auto& [count, length, name] : inputs) {
    const sealift::WriteOptions options{.codec = name};
    const torch::Tensor values = torch::randn({length});
    State state;
    const double held = peak_growth_mb([&, count = count] {
      for (int i = 0; i < count; ++i) state["layers." + std::to_string(i)] = values.clone();
    });
    const std::size_t size = std::size_t{4} * count * length;
    const File file("bench.out");
    // One copy of the model and one of its file at a time, so that the file stays cached. `undo`
    // frees what the step makes.
    const auto measure = [&](const std::function<void()>& undo, const std::function<void()>& step) {
      if (undo) undo();
      const double extra = peak_growth_mb(step);
      if (undo) undo();
      reclaim_memory((undo ? size : 0) + (std::size_t{3} << 29));
      return std::pair(extra, 1e3 * seconds(step));
    };
    const auto [in_save, save] = measure([&] { std::filesystem::remove(file.path); },
                                         [&] { sealift::save(state, file.path, options); });
    const auto [in_load, load] =
        measure([&] { state.clear(); }, [&] { state = sealift::load<State>(file.path); });
    const auto [in_restore, restore] =
        measure(nullptr, [&] { sealift::restore(state, file.path); });
    std::printf("| %d | %.0f | %s | %.0f | %.0f | %.0f | %.1f | %.1f | %.1f |\n", count,
                static_cast<double>(size) / 1e6, name, save, load, restore, in_save, in_load - held,
                in_restore);
  }
}
