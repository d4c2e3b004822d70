#include <set>
#include <support/support.hpp>

namespace tensor_set_test {

using sealift::HostTensor;
using Tensors = std::vector<HostTensor>;

HostTensor view(const HostTensor& base, std::size_t item_size, std::size_t first,
                std::vector<std::int64_t> shape, std::vector<std::int64_t> strides) {
  return {"bits", item_size, std::move(shape), std::move(strides), base.storage, first * item_size};
}

/// The address of every byte of every element, in the elements' order.
std::vector<const std::byte*> addresses(const HostTensor& tensor) {
  std::vector<const std::byte*> found{tensor.data()};
  const auto repeat = [&](std::int64_t count, std::int64_t step) {
    for (const std::byte* start : std::exchange(found, {})) {
      for (std::int64_t i = 0; i < count; ++i) found.push_back(start + i * step);
    }
  };
  const auto item_size = static_cast<std::int64_t>(tensor.item_size);
  for (std::size_t i = 0; i < tensor.shape.size(); ++i)
    repeat(tensor.shape[i], tensor.strides[i] * item_size);
  repeat(item_size, 1);
  return found;
}

/// Equal values, and bytes that were one byte still are.
void expect_same(const Tensors& before, const Tensors& after) {
  std::map<const std::byte*, const std::byte*> moved;
  std::map<const std::byte*, const std::byte*> came_from;
  for (std::size_t i = 0; i < before.size(); ++i) {
    ASSERT_EQ(before[i].shape, after[i].shape);
    const auto from = addresses(before[i]);
    const auto to = addresses(after[i]);
    for (std::size_t j = 0; j < from.size(); ++j) {
      ASSERT_EQ(*from[j], *to[j]);
      ASSERT_EQ(moved.emplace(from[j], to[j]).first->second, to[j]);
      ASSERT_EQ(came_from.emplace(to[j], from[j]).first->second, from[j]);
    }
  }
}

TEST(TensorSet, RandomViewsKeepTheirValuesAndSharingAndLeakNothing) {
  std::minstd_rand random(11);
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random()) % end; };
  for (unsigned trial = 0; trial < 3000; ++trial) {
    SCOPED_TRACE(trial);
    const HostTensor base = noise(8192, trial + 1);
    Tensors views;
    for (auto count = below(4); count >= 0; --count) {
      HostTensor next =
          view(base, std::size_t{1} << below(3), static_cast<std::size_t>(below(30)), {}, {});
      for (auto rank = below(4); rank > 0; --rank) {
        next.shape.push_back(1 + below(5));
        next.strides.push_back(below(2) == 0 ? below(4) : below(40));
      }
      views.push_back(next);
      if (below(8) == 0) views.push_back(next);
    }
    const std::string message = bytes_of(views);
    ASSERT_NO_FATAL_FAILURE(expect_same(views, sealift::deserialize<Tensors>(message)));

    std::set<const std::byte*> reached;
    for (const HostTensor& tensor : views)
      std::ranges::copy(addresses(tensor), std::inserter(reached, reached.end()));
    for (std::byte& byte : std::span(base.data(), 8192)) {
      if (!reached.contains(&byte)) byte = ~byte;
    }
    ASSERT_EQ(bytes_of(views), message) << "a byte that no view reaches is in the message";
  }
}

TEST(TensorSet, GappedViewsSurviveChunkBoundaries) {
  const HostTensor base = noise(6'000'000);
  const Tensors lone{
      view(base, 2, 1, {3, 1000, 131}, {999'000, 999, 3}),
  };
  const Tensors odd_runs{view(base, 1, 5, {9000, 77}, {600, 1})};
  const Tensors masked{view(base, 4, 0, {1200, 30}, {1000, 1}),
                       view(base, 4, 20, {1200, 30}, {1000, 1})};
  for (const Tensors& views : {lone, odd_runs, masked}) {
    const Tensors back = round_trip(views);
    for (std::size_t i = 0; i < views.size(); ++i) {
      EXPECT_TRUE(std::ranges::equal(addresses(views[i]), addresses(back[i]),
                                     [](auto a, auto b) { return *a == *b; }));
    }
  }
}

TEST(TensorSet, ThinSlicesTakeNoMoreThanTheirOwnSize) {
  const HostTensor matrix = noise(4'000'000);
  const HostTensor column = view(matrix, 4, 3, {1000}, {1000});
  const HostTensor other_column = view(matrix, 4, 500, {1000}, {1000});
  const HostTensor last_row = view(matrix, 4, 999'010, {400}, {1});
  const HostTensor expanded = view(matrix, 4, 7, {1000, 1000, 10}, {0, 0, 1});
  EXPECT_LT(bytes_of(Tensors{column, column, other_column, last_row, expanded}).size(), 12'000U);
  EXPECT_THAT(round_trip(expanded).strides, ElementsAre(0, 0, 1));
}

TEST(TensorSet, SlidingWindowsOnAThinSliceTakeItsSize) {
  const HostTensor matrix = noise(4'000'000);
  for (const HostTensor& windows : {view(matrix, 4, 3, {499, 4}, {2000, 1000}),
                                    view(matrix, 4, 3, {1000, 2, 2}, {1000, 1, 1})}) {
    EXPECT_LT(bytes_of(windows).size(), 13'000U);
    expect_same({windows}, {round_trip(windows)});
  }
}

TEST(TensorSet, AdjoiningViewsShareAStorageAndAreBorrowed) {
  const HostTensor matrix = noise(1'200'000);
  const Tensors thirds{view(matrix, 4, 0, {1000, 100}, {300, 1}),
                       view(matrix, 4, 100, {1000, 100}, {300, 1}),
                       view(matrix, 4, 200, {1000, 100}, {300, 1})};
  const sealift::Message message = sealift::serialize(thirds);
  EXPECT_EQ(message.frames()[1].data(), matrix.data());
  const auto back = sealift::deserialize<Tensors>(message);
  EXPECT_EQ(back[2].data(), back[0].data() + 800);
  EXPECT_THAT(back[1].strides, ElementsAre(300, 1));
}

TEST(TensorSet, ALoneViewKeepsTheOrderOfItsStrides) {
  EXPECT_THAT(round_trip(view(noise(9000), 4, 0, {2, 3, 4}, {1000, 1, 10})).strides,
              ElementsAre(12, 1, 3));
}

TEST(TensorSet, NegativeStridesAreRefused) {
  EXPECT_THAT(ERROR_OF(invalid, bytes_of(view(noise(8), 1, 7, {8}, {-1}))), HasSubstr("negative"));
}

}  // namespace tensor_set_test
