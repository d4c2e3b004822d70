#include <queue>
#include <set>
#include <support/support.hpp>
#include <unordered_set>

namespace restore_test {

template <class Saved, class Target>
sealift::RestoreReport restore_from(const Saved& saved, Target& target, bool strict = true) {
  return sealift::restore(target, sealift::to_bytes(saved), {.strict = strict});
}

using Order = bool (*)(int, int);
using Hash = std::size_t (*)(int);

bool descending(int a, int b) {
  return a > b;
}

struct Ordered {
  std::set<int, Order> set{descending};
  std::map<int, int, std::function<bool(int, int)>> map{descending};
  std::unordered_set<int, Hash> table{0, [](int key) { return static_cast<std::size_t>(key); }};
  std::priority_queue<int, std::vector<int>, Order> heap{descending};
};

TEST(Restore, ContainersKeepTheirComparatorsAndHashers) {
  Ordered saved;
  for (const int key : {2, 1, 3}) {
    saved.set.insert(key);
    saved.map[key] = 0;
    saved.table.insert(key);
    saved.heap.push(key);
  }
  Ordered restored;
  restored.set.insert(9);
  restored.heap.push(0);
  restore_from(saved, restored);
  for (const Ordered& back : {restored, round_trip(saved)}) {
    EXPECT_THAT(back.set, ElementsAre(3, 2, 1));
    EXPECT_EQ(back.map.begin()->first, 3);
    EXPECT_THAT(back.table, testing::UnorderedElementsAre(1, 2, 3));
    EXPECT_EQ(back.heap.top(), 1);
  }
  EXPECT_THAT(ERROR_OF(unsupported, round_trip(saved.set)), HasSubstr("comparator or hasher"));
  EXPECT_THAT(ERROR_OF(unsupported, round_trip(saved.heap)), HasSubstr("comparator or hasher"));
}

struct Huge {
  std::array<double, 4'000'000> table;
  std::optional<std::array<double, 4'000'000>> spare;
};

TEST(Restore, AHugeStructStaysOffTheStack) {
  const auto saved = std::make_unique<Huge>();
  saved->table.back() = 1;
  saved->spare.emplace().back() = 2;
  const auto target = std::make_unique<Huge>();
  restore_from(*saved, *target);
  EXPECT_EQ(target->table.back(), 1);
  EXPECT_EQ(target->spare.value().back(), 2);
}

TEST(Restore, ALargeVectorIsReadIntoItsOwnMemory) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  const TempFolder folder;
  std::vector<float> numbers(32'000'000, 1);
  sealift::save(numbers, folder / "numbers");
  numbers.back() = 2;
  EXPECT_LT(peak_growth([&] { sealift::restore(numbers, folder / "numbers"); }), 64'000'000U);
  EXPECT_EQ(numbers.back(), 1);
}

struct Range {
  int low = 0;
  int high = 0;
};

struct Checked : Range {};

void describe(sealift::Fields& fields, Checked& range) {
  fields.members<Range>(range);
  if (fields.loading() && range.low > range.high) throw std::invalid_argument("an empty range");
}

class Worker {
 public:
  explicit Worker(int given) : id(given) {}

  int id;
  int steps = 0;
};

void describe(sealift::Fields& fields, Worker& worker) {
  fields("steps", worker.steps);
  if (fields.loading() && worker.steps < 0) throw std::invalid_argument("negative steps");
}

TEST(Restore, AValidationComesFirstWhereThereCanBeAStandIn) {
  std::pair<int, Checked> target{1, {{2, 3}}};
  EXPECT_THAT(ERROR_OF(invalid, restore_from(std::pair(7, Range{9, 8}), target)),
              AllOf(HasSubstr("an empty range"), Not(HasSubstr("partly"))));
  EXPECT_TRUE(target.first == 1 && target.second.low == 2);
  Worker worker(1);
  EXPECT_THAT(ERROR_OF(invalid, restore_from(sealift::bundle("steps", -1), worker)),
              HasSubstr("the target is partly restored: negative steps"));
}

template <class Target>
void expect_reported_fields() {
  const auto saved = sealift::bundle("low", -1, "step", 2);
  Target target;
  EXPECT_THAT(ERROR_OF(mismatch, restore_from(saved, target)),
              AllOf(HasSubstr("missing from the message: high"), HasSubstr("the target: step")));
  EXPECT_EQ(target.low, 0);
  const auto report = restore_from(saved, target, false);
  EXPECT_THAT(report.missing, ElementsAre("high"));
  EXPECT_THAT(report.unexpected, ElementsAre("step"));
  EXPECT_EQ(target.low, -1);
}

struct LiveRange {
  int low = 0;
  int high = 0;
  sealift::HostTensor data;
};

TEST(Restore, MissingAndExtraFieldsAreReportedInEveryKindOfStruct) {
  expect_reported_fields<Range>();
  expect_reported_fields<Checked>();
  LiveRange live;
  const auto report =
      restore_from(sealift::bundle("low", -1, "step", 2, "data", noise(4)), live, false);
  EXPECT_THAT(report.missing, ElementsAre("high"));
  EXPECT_THAT(report.unexpected, ElementsAre("step"));
}

struct Tagged {
  int kind = 0;
  int number = 0;
  std::string text;
  sealift::HostTensor data;
};

void describe(sealift::Fields& fields, Tagged& value) {
  fields("kind", value.kind);
  if (value.kind == 0) fields("value", value.number);
  if (value.kind == 1) fields("value", value.text);
  if (value.kind == 2) fields("data", value.data);
}

TEST(Restore, AConditionalDescribeFollowsTheMessage) {
  Tagged target;
  restore_from(Tagged{1, 0, "one", {}}, target);
  EXPECT_EQ(target.text, "one");
  restore_from(Tagged{2, 0, "", noise(4)}, target);
  EXPECT_EQ(contents(target.data), contents(noise(4)));
  restore_from(Tagged{0, 5, "", {}}, target);
  EXPECT_TRUE(target.kind == 0 && target.number == 5);
}

struct Team {
  std::vector<Worker> list{Worker(1)};
  std::map<std::string, Worker> named{{"a", Worker(2)}};
  std::optional<Worker> spare{3};
  std::unique_ptr<Worker> owned = std::make_unique<Worker>(4);
  std::shared_ptr<Range> shared = std::make_shared<Range>();
};

TEST(Restore, BuiltObjectsAreRestoredInPlace) {
  Team saved;
  saved.list[0].steps = saved.named.at("a").steps = saved.spare->steps = saved.owned->steps = 7;
  saved.shared->high = 7;
  Team target;
  const std::shared_ptr<Range> outside = target.shared;
  restore_from(saved, target);
  for (int id = 0; const Worker& worker :
                   {target.list[0], target.named.at("a"), *target.spare, *target.owned}) {
    EXPECT_TRUE(worker.id == ++id && worker.steps == 7) << id;
  }
  EXPECT_TRUE(target.shared == outside && outside->high == 7);
}

TEST(Restore, PointersEndUpSharingAsInTheMessage) {
  using Pointers = std::vector<std::shared_ptr<int>>;
  const auto one = std::make_shared<int>(1);
  const auto live = std::make_shared<int>(0);
  Pointers target{live, live};
  restore_from(Pointers{one, std::make_shared<int>(2)}, target);
  EXPECT_TRUE(target[0] == live && *live == 1 && *target[1] == 2);
  restore_from(Pointers{one, one}, target);
  EXPECT_THAT(target, ElementsAre(live, live));
  target[0] = nullptr;
  restore_from(Pointers{one, one}, target);
  EXPECT_THAT(target, ElementsAre(live, live));
}

TEST(Restore, WhatIsConstantIsReplacedAndNeverWrittenTo) {
  struct Entry {
    const int id;
  };
  const auto constant = std::make_shared<const int>(0);
  std::pair target(constant, std::vector<Entry>{{0}});
  restore_from(std::pair(std::make_shared<int>(1), std::vector<Entry>{{2}}), target);
  EXPECT_TRUE(*constant == 0 && *target.first == 1 && target.second.at(0).id == 2);
}

struct Ring {
  const int id;
  std::weak_ptr<Ring> next;
};

TEST(Restore, ACycleWithoutADefaultConstructorSaysWhyItCannotLoad) {
  const auto ring = std::make_shared<Ring>(Ring{1, {}});
  ring->next = ring;
  EXPECT_THAT(ERROR_OF(unsupported, round_trip(ring)),
              AllOf(HasSubstr("at next: a cycle leads back to a restore_test::Ring"),
                    HasSubstr("no default constructor")));
}

}  // namespace restore_test
