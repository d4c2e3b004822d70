#include <complex>
#include <deque>
#include <forward_list>
#include <list>
#include <queue>
#include <set>
#include <stack>
#include <support/support.hpp>
#include <unordered_set>

namespace values_test {

template <class T>
void expect_round_trip(const T& value) {
  EXPECT_TRUE(round_trip(value) == value) << sealift::core::demangle(typeid(T));
}

template <class... Numbers>
void expect_extremes() {
  (expect_round_trip(
       std::pair(std::numeric_limits<Numbers>::lowest(), std::numeric_limits<Numbers>::max())),
   ...);
}

enum class Mode : std::int8_t { eval = -1, train = 1 };

struct Point {
  float x;
  float y;
  bool operator==(const Point&) const = default;
};

struct Particle {
  bool alive;
  double mass;
  std::array<Point, 2> path;
  Mode mode;
  bool operator==(const Particle&) const = default;
};

TEST(Values, NumbersKeepEveryBit) {
  expect_extremes<bool, char, std::int8_t, std::uint16_t, int, unsigned, std::int64_t,
                  std::uint64_t, float, double>();
  EXPECT_EQ(std::bit_cast<std::uint32_t>(round_trip(std::bit_cast<float>(0x7F800123))),
            0x7F800123U);
  EXPECT_TRUE(std::signbit(round_trip(-0.0)));
  expect_round_trip(Mode::eval);
  expect_round_trip(std::vector<std::complex<float>>(50, {1, -2}));
}

TEST(Values, StringsHoldAnyBytesAtAnyLength) {
  for (const std::size_t size : {0UL, 5UL, 65535UL, 65536UL, 2'000'000UL}) {
    expect_round_trip(std::string(contents(noise(static_cast<std::int64_t>(size)))));
  }
  expect_round_trip(fs::path("runs/最终"));
  EXPECT_EQ(convert<std::string>("a literal"), "a literal");
}

TEST(Values, StandardContainersRoundTrip) {
  expect_round_trip(std::vector<bool>{true, false, true});
  expect_round_trip(std::vector<std::vector<short>>(3000, std::vector<short>(100, -3)));
  expect_round_trip(std::deque<std::string>{"a", ""});
  expect_round_trip(
      std::tuple(std::list{1, 2}, std::forward_list{3, 4}, std::array<int, 0>(), std::tuple()));
  expect_round_trip(std::pair(std::multiset{1, 1, 2}, std::unordered_set<std::string>{"x", "y"}));
  expect_round_trip(std::multimap<std::pair<int, int>, Point>{{{1, 2}, {3, 4}}, {{1, 2}, {5, 6}}});
  expect_round_trip(std::stack<int>({1, 2, 3}));
  std::priority_queue<int> heap;
  for (const int number : {3, 9, 4}) heap.push(number);
  EXPECT_EQ(round_trip(heap).top(), 9);
}

TEST(Values, OptionalsAndVariantsKeepWhichOneTheyHold) {
  using Nested = std::optional<std::optional<int>>;
  expect_round_trip(std::vector<Nested>{std::nullopt, Nested(std::in_place), 3});
  using Any = std::variant<std::monostate, int, double, std::string, Point, std::vector<int>,
                           std::vector<Point>>;
  expect_round_trip(
      std::vector<Any>{{}, 1, 1.0, "1", Point{1, 1}, std::vector<int>(), std::vector<Point>()});
}

TEST(Values, EqualHashTablesGiveEqualBytes) {
  std::unordered_map<int, int> up;
  std::unordered_map<int, int> down(1000);
  for (int i = 0; i < 50; ++i) {
    up[i] = 0;
    down[49 - i] = 0;
  }
  EXPECT_EQ(bytes_of(up), bytes_of(down));
}

TEST(Values, RowsOfNumbersArePackedWithoutTheirPadding) {
  const auto particles = [](int padding) {
    std::vector<Particle> rows(40'000);
    std::memset(rows.data(), padding, rows.size() * sizeof(Particle));
    for (int i = 0; Particle & row : rows) {
      row.alive = ++i % 2 == 0;
      row.mass = i;
      row.path = {{{1, 2}, {3, static_cast<float>(i)}}};
      row.mode = Mode::eval;
    }
    return rows;
  };
  const std::string message = bytes_of(particles(0x5A));
  EXPECT_TRUE(message == bytes_of(particles(0)));
  EXPECT_LT(message.size(), 40'000 * sizeof(Particle) + 2000);
  EXPECT_TRUE(sealift::deserialize<std::vector<Particle>>(message) == particles(0));
  EXPECT_TRUE(sealift::deserialize<std::list<Particle>>(message).back() == particles(0).back());
}

struct Tagged : Point {
  int tags[3];
  char label[4];
};

void describe(sealift::Fields& fields, Tagged& value) {
  fields.members<Point>(value)("tags", value.tags)("label", value.label);
}

class Counter {
 public:
  void add(int amount) { counts_.insert(counts_.end(), 100, amount); }
  std::size_t size() const { return counts_.size(); }
  int last() const { return counts_.back(); }

 private:
  friend void describe(sealift::Fields& fields, Counter& counter) {
    std::vector<int> local(counter.counts_.begin(), counter.counts_.end());
    fields("counts", local);
    if (fields.loading()) counter.counts_.assign(local.begin(), local.end());
    std::ranges::fill(local, -1);
  }

  std::mutex mutex_;
  std::list<int> counts_;
};

TEST(Values, OneFunctionDescribesBasesArraysAndPrivateMembers) {
  const Tagged tagged = round_trip(Tagged{{1, 2}, {3, 4, 5}, "abc"});
  EXPECT_EQ(tagged.y, 2);
  EXPECT_THAT(tagged.tags, ElementsAre(3, 4, 5));
  EXPECT_STREQ(tagged.label, "abc");

  auto counter = std::make_unique<Counter>();
  counter->add(7);
  counter = round_trip(counter);
  EXPECT_EQ(counter->size(), 100U);
  EXPECT_EQ(counter->last(), 7);
}

struct Matrices {
  int small[2][2];
  double packed[8][8];
};

void describe(sealift::Fields& fields, Matrices& value) {
  fields("small", value.small)("packed", value.packed);
}

TEST(Values, ArraysOfArraysAreDescribed) {
  Matrices saved{{{1, 2}, {3, 4}}, {}};
  saved.packed[7][6] = 5;
  Matrices restored{};
  sealift::restore(restored, sealift::serialize(saved));
  for (const Matrices& back : {restored, round_trip(saved)}) {
    EXPECT_TRUE(back.small[1][0] == 3 && back.packed[7][6] == 5);
  }
}

struct Wide {
  std::vector<int> numbers;
  int distinct_names = 0;
};

void describe(sealift::Fields& fields, Wide& wide) {
  for (int i = 0; int& number : wide.numbers)
    fields(std::to_string(i++ % wide.distinct_names), number);
}

TEST(Values, ManyFieldsTakeLinearTimeAndNeedDistinctNames) {
  const Wide wide{std::vector(400'000, 7), 400'000};
  const std::clock_t start = std::clock();
  const std::string message = bytes_of(wide);
  EXPECT_LT(std::clock() - start, 5 * CLOCKS_PER_SEC);
  EXPECT_EQ(sealift::deserialize<int>(message, {.at = "399999"}), 7);
  EXPECT_THAT(ERROR_OF(invalid, bytes_of(Wide{{1, 2, 3}, 2})),
              HasSubstr("two fields are named '0'"));
}

TEST(Values, LocalAndConstantAggregatesNeedNoCode) {
  struct Local {
    const int id;
    std::string name;
  };
  const Local local = round_trip(Local{4, "four"});
  EXPECT_EQ(local.id, 4);
  EXPECT_EQ(local.name, "four");
}

struct Link {
  int id = 0;
  std::shared_ptr<Link> next;
  std::weak_ptr<Link> previous;
};

TEST(Pointers, SharingAndCyclesSurvive) {
  const auto head = std::make_shared<Link>(Link{1, std::make_shared<Link>(), {}});
  *head->next = {2, head, head};
  const auto number = std::make_shared<const int>(5);
  const auto [first, second, a, b, none] =
      round_trip(std::tuple(head, head->next, number, number, std::shared_ptr<int>()));
  EXPECT_EQ(first->next, second);
  EXPECT_EQ(second->next, first);
  EXPECT_EQ(second->previous.lock(), first);
  EXPECT_EQ(second->id, 2);
  EXPECT_TRUE(a == b && *a == 5 && !none);
  head->next->next = second->next = nullptr;
}

TEST(Pointers, AChainPastTheDepthLimitIsAnError) {
  const auto chain = [](int length) {
    std::shared_ptr<Link> head;
    for (int i = 0; i < length; ++i) head = std::make_shared<Link>(Link{i, head, {}});
    return head;
  };
  EXPECT_EQ(round_trip(chain(1000))->id, 999);
  EXPECT_THAT(ERROR_OF(limit, bytes_of(chain(1001))), HasSubstr("more than 1000 deep"));
}

struct Shape {
  virtual ~Shape() = default;
  virtual double area() const = 0;
};

struct Named {
  virtual ~Named() = default;
  std::string name;
};

struct Square final : Named, Shape, std::enable_shared_from_this<Square> {
  double side = 0;
  double area() const override { return side * side; }
};

void describe(sealift::Fields& fields, Named& named) {
  fields("name", named.name);
}

void describe(sealift::Fields& fields, Square& square) {
  describe(fields, static_cast<Named&>(square));
  fields("side", square.side);
}

TEST(Pointers, ADerivedObjectReturnsThroughAnyRegisteredBase) {
  sealift::Registry registry;
  registry.add_type<Square, Shape, Named>("square");
  const auto square = std::make_shared<Square>();
  square->side = 3;
  square->name = "tile";
  std::tuple<std::shared_ptr<Shape>, std::shared_ptr<Named>, std::shared_ptr<Square>,
             std::unique_ptr<Shape>>
      pointers{square, square, square, std::make_unique<Square>(*square)};
  const auto [shape, named, exact, owned] =
      convert<decltype(pointers)>(pointers, {.registry = &registry});
  EXPECT_EQ(shape->area(), 9);
  EXPECT_EQ(named->name, "tile");
  EXPECT_TRUE(shape == exact && named == exact && exact->shared_from_this() == exact);
  EXPECT_EQ(owned->area(), 9);

  const std::string message = bytes_of(pointers, {.registry = &registry});
  EXPECT_THAT(ERROR_OF(unsupported, sealift::deserialize<decltype(pointers)>(message)),
              HasSubstr("'square' is not registered"));
  EXPECT_THAT(
      ERROR_OF(unsupported, bytes_of(pointers)),
      AllOf(HasSubstr("at [0]"), HasSubstr("add_type<values_test::Square, values_test::Shape>")));
  EXPECT_THAT(ERROR_OF(invalid, bytes_of<Named>(*square)), HasSubstr("cut down to its base"));
  EXPECT_THAT(ERROR_OF(invalid, registry.add_type<Named>("square")), HasSubstr("another type"));
}

}  // namespace values_test
