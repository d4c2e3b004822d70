// Your own types, without LibTorch: an aggregate, a migration, a hierarchy, a codec and tensors.
#include <algorithm>
#include <iostream>
#include <sealift/registry/archive.hpp>
#include <sealift/sealift.hpp>

struct OldSettings {
  double lr = 0;
  int timeout_ms = 0;
  std::string comment;
};

struct Settings {
  double learning_rate = 0.1;
  double timeout_seconds = 60;
};

void describe(sealift::Fields& fields, Settings& settings) {
  const unsigned version = fields.version(2);
  fields.rename("lr", "learning_rate").drop("comment").members(settings);
  if (version < 2) {
    int milliseconds = 0;
    fields("timeout_ms", milliseconds);
    if (fields.loading()) settings.timeout_seconds = milliseconds / 1000.0;
  }
}

struct Schedule {
  virtual ~Schedule() = default;
  virtual double at(int step) const = 0;
};

struct Warmup final : Schedule {
  int steps = 1;
  double at(int step) const override { return std::min(1.0, 1.0 * step / steps); }
};

void describe(sealift::Fields& fields, Warmup& warmup) {
  fields("steps", warmup.steps);
}

/// Stores a chunk of one repeated byte as that byte.
struct Constant final : sealift::Codec {
  std::size_t encode(std::span<const std::byte> in, std::span<std::byte> out,
                     std::string_view /*dtype*/) override {
    out[0] = in[0];
    return std::ranges::count(in, in[0]) == std::ssize(in) ? 1 : 0;
  }
  void decode(std::span<const std::byte> in, std::span<std::byte> out) override {
    std::ranges::fill(out, in[0]);
  }
};

/// Writes a tensor of three ones, lists the file's tensors, and returns their number.
std::size_t list_tensors() {
  const auto ones = std::make_shared<std::array<float, 3>>(std::array{1.0F, 1.0F, 1.0F});
  const std::shared_ptr<std::byte> storage(ones, reinterpret_cast<std::byte*>(ones->data()));
  const sealift::HostTensor bias{"float32", sizeof(float), {3}, {1}, storage};
  sealift::save(sealift::bundle("bias", bias), "model.slift");

  sealift::Archive archive("model.slift");
  for (const sealift::TensorInfo& info : archive.tensors()) {
    const auto tensor = archive.read<sealift::HostTensor>(info.name);
    std::cout << info.name << " has dtype " << tensor.dtype << '\n';
  }
  return archive.tensors().size();
}

int main() try {
  sealift::save(OldSettings{0.01, 1500, "first try"}, "settings.slift");
  const auto settings = sealift::load<Settings>("settings.slift");

  sealift::registry().add_type<Warmup, Schedule>("warmup");
  const auto warmup = std::make_shared<Warmup>();
  warmup->steps = 10;
  const sealift::Message message = sealift::serialize(std::shared_ptr<Schedule>(warmup));
  const auto schedule = sealift::deserialize<std::shared_ptr<Schedule>>(message);

  sealift::registry().add_codec<Constant>("constant");
  const std::vector<float> zeros(1'000'000);
  const sealift::Bytes bytes = sealift::to_bytes(zeros, {.codec = "constant"});

  std::cout << "timeout " << settings.timeout_seconds << " s, rate "
            << settings.learning_rate * schedule->at(5) << ", 4 MB of zeros in " << bytes.size()
            << " bytes\n";
  const bool right = settings.timeout_seconds == 1.5 && schedule->at(5) == 0.5 &&
                     sealift::deserialize<std::vector<float>>(bytes) == zeros &&
                     list_tensors() == 1;
  return right ? 0 : 1;
} catch (const sealift::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
