#include <support/support.hpp>

namespace evolution_test {

struct ConfigV1 {
  float lr = 0;
  int timeout_ms = 0;
  std::string legacy;
};

struct Reordered {
  std::optional<std::string> legacy;
  int added = 7;
  std::int64_t timeout_ms = 0;
  double lr = 0;
};

struct Config {
  double learning_rate = 0;
  double timeout_seconds = 0;
};

void describe(sealift::Fields& fields, Config& config) {
  const unsigned version = fields.version(2);
  fields.rename("lr", "learning_rate").drop("legacy").members(config);
  if (version < 2) {
    int milliseconds = 0;
    fields("timeout_ms", milliseconds);
    if (fields.loading()) config.timeout_seconds = milliseconds / 1000.0;
  }
}

struct Smaller {
  float lr = 0;
};

const ConfigV1 old_config{0.5F, 1500, "x"};

TEST(Evolution, FieldsMatchByNameAndNewOnesKeepTheirDefaults) {
  const auto config = convert<Reordered>(old_config);
  EXPECT_EQ(config.lr, 0.5);
  EXPECT_EQ(config.timeout_ms, 1500);
  EXPECT_EQ(config.legacy, "x");
  EXPECT_EQ(config.added, 7);
}

TEST(Evolution, AFieldIsNeverDroppedSilently) {
  EXPECT_THAT(ERROR_OF(mismatch, convert<Smaller>(old_config)),
              AllOf(HasSubstr("Smaller lacks: 'timeout_ms', 'legacy'"), HasSubstr("drop()")));
}

TEST(Evolution, AMigrationOpensAnOldFileAndANewerOneIsRefused) {
  Config config = convert<Config>(old_config);
  for (int trip = 0; trip < 2; ++trip) {
    EXPECT_EQ(config.learning_rate, 0.5);
    EXPECT_EQ(config.timeout_seconds, 1.5);
    config = round_trip(config);
  }
  EXPECT_THAT(ERROR_OF(unsupported, convert<ConfigV1>(config)), HasSubstr("version 2 of ConfigV1"));
}

struct RowV1 {
  std::int16_t id;
  float lr;
};

struct RowV2 {
  double lr = 0;
  bool added = true;
  std::int64_t id = 0;
};

struct Swapped {
  float lr;
  std::int16_t id;
};

TEST(Evolution, PackedRowsOpenAfterTheirStructChanges) {
  std::vector<RowV1> rows;
  rows.reserve(1000);
  for (std::int16_t i = 0; i < 1000; ++i) rows.push_back({static_cast<std::int16_t>(-i), 0.25F});
  const RowV2 row = convert<std::vector<RowV2>>(rows).at(999);
  EXPECT_TRUE(row.id == -999 && row.lr == 0.25 && row.added);
  EXPECT_EQ(convert<std::vector<Swapped>>(rows).at(5).id, -5);
  EXPECT_THAT(ERROR_OF(mismatch, convert<std::vector<Smaller>>(rows)), HasSubstr("'id'"));
  EXPECT_EQ(convert<std::vector<double>>(std::vector<float>(100, 0.5F)),
            std::vector<double>(100, 0.5));
  EXPECT_EQ(convert<std::vector<std::shared_ptr<RowV2>>>(rows).at(7)->id, -7);
}

TEST(Evolution, NumbersConvertOnlyWhenTheyFit) {
  EXPECT_EQ(convert<std::uint8_t>(255L), 255);
  EXPECT_EQ(convert<double>(3), 3.0);
  EXPECT_EQ(convert<float>(0.1), 0.1F);
  EXPECT_THAT(ERROR_OF(mismatch, convert<std::uint8_t>(256)),
              HasSubstr("256 does not fit in uint8"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<std::uint64_t>(-1)), HasSubstr("-1 does not fit"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<std::int64_t>(~0UL)), HasSubstr("18446744073709551615"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<float>(1e300)), HasSubstr("does not fit in float32"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<float>((1 << 24) + 1)), HasSubstr("does not fit"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<int>(1.5)),
              HasSubstr("expected int32, but the message has a real number"));
}

TEST(Evolution, VariantsMayBeReordered) {
  using Before = std::variant<int, Smaller, double>;
  using After = std::variant<double, std::string, int>;
  EXPECT_EQ(convert<After>(Before(3)), After(3));
  EXPECT_THAT(ERROR_OF(mismatch, convert<After>(Before(Smaller()))), HasSubstr("::Smaller'"));
}

TEST(Evolution, AnErrorSaysWhereInTheObject) {
  using Saved = std::map<std::string, std::vector<std::map<std::string, std::string>>>;
  using Wanted = std::map<std::string, std::vector<Smaller>>;
  EXPECT_THAT(ERROR_OF(mismatch, convert<Wanted>(Saved{{"runs", {{}, {{"lr", "fast"}}}}})),
              HasSubstr("at runs[1].lr: expected float32, but the message has a string"));
}

TEST(Restore, PlainValuesAreReplacedOnlyIfAllOfThemFit) {
  const auto message = sealift::to_bytes(
      sealift::bundle("config", old_config, "losses", std::vector{1.0, 2.0}, "step", 300));
  Config config;
  std::vector<double> losses{9};
  std::uint8_t small_step = 1;
  ERROR_OF(mismatch,
           sealift::restore(sealift::bundle("config", config, "losses", losses, "step", small_step),
                            message));
  int epoch = 1;
  EXPECT_THAT(
      ERROR_OF(mismatch,
               sealift::restore(sealift::bundle("config", config, "losses", losses, "epoch", epoch),
                                message)),
      AllOf(HasSubstr("missing from the message: epoch"), HasSubstr("not in the target: step")));
  EXPECT_EQ(config.timeout_seconds, 0);
  EXPECT_THAT(losses, ElementsAre(9));

  const auto report =
      sealift::restore(sealift::bundle("config", config, "losses", losses, "epoch", epoch), message,
                       {.strict = false});
  EXPECT_THAT(report.missing, ElementsAre("epoch"));
  EXPECT_THAT(report.unexpected, ElementsAre("step"));
  EXPECT_EQ(config.timeout_seconds, 1.5);
  EXPECT_THAT(losses, ElementsAre(1, 2));
}

template <class>
struct Id {
  int number = 0;
};

namespace moved {
struct Smaller {
  float lr = 0;
};
}  // namespace moved

TEST(Evolution, AlternativesOfOnePlainNameAreToldApart) {
  using Ids = std::variant<Id<RowV1>, Id<RowV2>, std::vector<int>, std::vector<float>, Smaller,
                           moved::Smaller>;
  using Reversed = std::variant<Id<RowV2>, Id<RowV1>, std::vector<float>, std::vector<int>,
                                moved::Smaller, Smaller>;
  EXPECT_EQ(convert<Reversed>(Ids(Id<RowV1>())).index(), 1U);
  EXPECT_EQ(convert<Reversed>(Ids(std::vector{1})).index(), 3U);
  EXPECT_EQ(convert<Reversed>(Ids(Smaller())).index(), 5U);
  using Moved = std::variant<Id<RowV2>, std::vector<moved::Smaller>>;
  EXPECT_EQ(convert<Moved>(std::variant<std::vector<Smaller>>()).index(), 1U);
  EXPECT_THAT(ERROR_OF(mismatch, convert<Moved>(Ids(Id<RowV1>()))), HasSubstr("RowV1>'"));
}

struct Reused {
  int width = 0;
  int size = -1;
};

void describe(sealift::Fields& fields, Reused& value) {
  fields.version(2);
  fields.rename("size", "width").members(value);
}

TEST(Evolution, ARenamedFieldsNameMayBeUsedAgain) {
  const auto old = convert<Reused>(sealift::bundle("size", 3));
  EXPECT_TRUE(old.width == 3 && old.size == -1);
  const Reused fresh = round_trip(Reused{4, 5});
  EXPECT_TRUE(fresh.width == 4 && fresh.size == 5);
}

TEST(Evolution, ANameInsideAPackedArraySaysSo) {
  const std::vector<RowV2> rows(100);
  EXPECT_THAT(ERROR_OF(mismatch, convert<double>(rows, {.at = "1.lr"})),
              HasSubstr("'1.lr' is inside a packed array"));
}

}  // namespace evolution_test
