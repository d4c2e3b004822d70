// Plain C++ values, against cereal's binary archive. cereal has no checksums and no field names.
#include <cereal/archives/binary.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <random>
#include <sealift/sealift.hpp>
#include <sstream>

#include "measure.hpp"

namespace records {

struct Particle {
  float x, y, z;
  std::int32_t id;
  double mass;

  bool operator==(const Particle&) const = default;
  template <class Archive>
  void serialize(Archive& archive) {
    archive(x, y, z, id, mass);
  }
  static Particle make(std::uint32_t n) {
    return {static_cast<float>(n), 1, 2, static_cast<std::int32_t>(n), n * 0.5};
  }
};

struct Padded {
  bool done;
  double reward;
  std::int16_t action;

  bool operator==(const Padded&) const = default;
  template <class Archive>
  void serialize(Archive& archive) {
    archive(done, reward, action);
  }
  static Padded make(std::uint32_t n) {
    return {n % 2 == 0, n * 0.25, static_cast<std::int16_t>(n)};
  }
};

struct Labelled {
  std::string label;
  std::int64_t id;
  double score;

  bool operator==(const Labelled&) const = default;
  template <class Archive>
  void serialize(Archive& archive) {
    archive(label, id, score);
  }
  static Labelled make(std::uint32_t n) { return {"item " + std::to_string(n), n, n * 0.5}; }
};

template <class Record>
void add_rows(const std::string& work, std::size_t count) {
  using Records = std::vector<Record>;
  const auto records = std::make_shared<Records>();
  std::minstd_rand random(1);
  for (std::size_t i = 0; i < count; ++i)
    records->push_back(Record::make(static_cast<std::uint32_t>(random())));
  add_row(work, "sealift", [=](const Timer& time) {
    Records back;
    time([&] { back = sealift::deserialize<Records>(sealift::to_bytes(*records)); });
    require(back == *records, "records");
  });
  add_row(work, "cereal", [=](const Timer& time) {
    Records back;
    time([&] {
      std::stringstream stream;
      cereal::BinaryOutputArchive{stream}(*records);
      cereal::BinaryInputArchive{stream}(back);
    });
    require(back == *records, "records");
  });
}

}  // namespace records

void add_record_rows() {
  records::add_rows<records::Particle>("1M aggregates of numbers: round trip", 1'000'000);
  records::add_rows<records::Particle>("1k aggregates of numbers: round trip", 1000);
  records::add_rows<records::Particle>("1 aggregate of numbers: round trip", 1);
  records::add_rows<records::Padded>("1M aggregates with padding: round trip", 1'000'000);
  records::add_rows<records::Labelled>("1M aggregates with a string: round trip", 1'000'000);
}
