#include <support/forge.hpp>
#include <support/torch.hpp>

namespace tensor_test {

using Tensors = std::vector<Tensor>;

Tensor trip(const Tensor& tensor) {
  return round_trip(tensor);
}

Tensors trip(const Tensors& tensors) {
  return round_trip(tensors);
}

TEST(Tensor, EveryDtypeIsBitExactByEveryRoute) {
  torch::manual_seed(0);
  Tensors tensors;
  for (int i = 0; i < static_cast<int>(c10::ScalarType::Undefined); ++i) {
    const auto dtype = static_cast<c10::ScalarType>(i);
    if (c10::isQIntType(dtype)) continue;
    for (const std::int64_t size : {48, 80'000}) {  // Random bits include NaNs with payloads.
      tensors.push_back(
          torch::randint(dtype == torch::kBool ? 2 : 256, {size}, torch::kByte).view(dtype));
    }
  }
  ASSERT_GE(tensors.size(), 2 * 35U);
  by_every_route<Tensors>(tensors, [&](const Tensors& back) {
    EXPECT_TRUE(std::ranges::equal(tensors, back, same_bits));
  });
}

TEST(Tensor, ShapesAndMemoryFormatsAreKept) {
  const Tensors tensors{torch::randn({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast),
                        torch::randn({3, 5}).t(),
                        torch::tensor(3.5),
                        torch::empty({0, 3}),
                        torch::randn({3, 1}).expand({3, 100'000}),
                        torch::arange(20).unfold(0, 5, 2),
                        Tensor()};
  const std::string message = bytes_of(tensors);
  EXPECT_LT(message.size(), 3000U);
  const auto back = sealift::deserialize<Tensors>(message);
  EXPECT_TRUE(std::ranges::equal(tensors, back, same_bits));
  for (std::size_t i = 0; i < 6; ++i) EXPECT_EQ(back[i].strides(), tensors[i].strides());

  const Tensor meta =
      trip(torch::empty({1 << 20, 1 << 20}, torch::device(torch::kMeta).dtype(torch::kHalf)).t());
  EXPECT_TRUE(meta.is_meta() && meta.dtype() == torch::kHalf && meta.t().is_contiguous());
  EXPECT_TRUE(same_bits(trip(at::_efficientzerotensor({3})), torch::zeros({3})));
  const Tensor cropped = trip(tensors[0].slice(3, 1, 3));
  EXPECT_TRUE(cropped.is_contiguous(at::MemoryFormat::ChannelsLast) &&
              same_bits(cropped, tensors[0].slice(3, 1, 3)));
}

TEST(Tensor, OneObjectStaysOneAndViewsWriteThrough) {
  const Tensor base = torch::zeros({4, 4});
  const Tensors back = trip({base, base, base.t()[1], base.view(torch::kInt16).slice(1, 3)});
  EXPECT_TRUE(back[0].is_same(back[1]));
  back[2].fill_(1);
  EXPECT_EQ(back[0].sum().item<float>(), 4);
  EXPECT_EQ(back[0][3][1].item<float>(), 1);
  EXPECT_EQ(back[3][0][0].item<std::int16_t>(), 0x3F80);
}

TEST(Tensor, AThinSliceBringsNothingFromOutside) {
  const Tensor matrix = torch::full({1000, 1000}, 'S', torch::kByte);
  matrix.select(1, 7).fill_(1);
  const std::string message = bytes_of(matrix.select(1, 7));
  EXPECT_LT(message.size(), 2000U);
  EXPECT_THAT(message, Not(HasSubstr("SS")));
}

TEST(Tensor, LazyConjugatesAndNegationsKeepTheirValues) {
  const Tensor base = torch::randn({5}, torch::kComplexFloat);
  const Tensors views{base.conj(), torch::imag(base.conj()), base};
  ASSERT_TRUE(views[0].is_conj() && views[1].is_neg());
  EXPECT_TRUE(std::ranges::equal(views, trip(views), same_bits));
  EXPECT_THAT(ERROR_OF(unsupported, convert<sealift::HostTensor>(views[0])),
              HasSubstr("conjugated"));
}

TEST(Tensor, SparseLayoutsKeepTheirParts) {
  const Tensor dense = torch::randn({4, 6}).relu();
  for (const Tensor& sparse : {dense.to_sparse(), dense.to_sparse(1), dense.to_sparse_csr(),
                               dense.to_sparse_csc(), dense.to_sparse_bsr({2, 2}),
                               dense.to_sparse_bsc({2, 3}), torch::zeros({4, 6}).to_sparse()}) {
    const Tensor back = trip(sparse);
    EXPECT_EQ(back.layout(), sparse.layout());
    EXPECT_TRUE(same_bits(back.values(), sparse.values()));
    EXPECT_TRUE(same_bits(back.to_dense(), sparse.to_dense()));
  }
  const Tensor repeated =
      trip(torch::sparse_coo_tensor(torch::tensor({{1, 1}}), torch::tensor({2.0, 3.0}), {3}));
  EXPECT_FALSE(repeated.is_coalesced());
  EXPECT_EQ(repeated._nnz(), 2);

  const Tensor outside = at::_sparse_coo_tensor_unsafe(torch::tensor({{9}}), torch::ones({1}), {3},
                                                       torch::layout(torch::kSparse));
  EXPECT_THAT(ERROR_OF(mismatch, trip(outside)), HasSubstr("torch refuses"));
}

TEST(Tensor, NestedQuantizedAndMkldnnTensorsKeepTheirParts) {
  const Tensors parts{torch::randn({2, 3}), torch::randn({4, 3})};
  const Tensor nested = trip(at::_nested_tensor_from_tensor_list(parts));
  EXPECT_TRUE(nested.is_nested() && std::ranges::equal(nested.unbind(), parts, same_bits));

  const Tensor real = torch::rand({3, 5});
  for (const Tensor& quantized :
       {torch::quantize_per_tensor(real, 0.01, 3, torch::kQUInt8).t(),
        torch::quantize_per_tensor(real, 0.001, 0, torch::kQInt32)[1],
        torch::quantize_per_tensor(real, 0.1, 1, torch::kQUInt4x2),
        torch::quantize_per_tensor(real, 0.3, 0, torch::kQUInt2x4),
        torch::quantize_per_channel(real, torch::tensor({0.1, 0.2, 0.3}, torch::kDouble),
                                    torch::tensor({0, 1, 2}), 0, torch::kQInt8),
        torch::quantize_per_channel(real, torch::tensor({0.1F, 0.2F, 0.3F}),
                                    torch::tensor({0.F, 1.F, 2.F}), 0, torch::kQUInt8)}) {
    const Tensor back = trip(quantized);
    EXPECT_EQ(back.dtype(), quantized.dtype());
    EXPECT_EQ(back.qscheme(), quantized.qscheme());
    EXPECT_EQ(back.sizes(), quantized.sizes());
    EXPECT_TRUE(same_bits(back.int_repr(), quantized.int_repr()));
    if (quantized.scalar_type() == torch::kQUInt4x2 ||
        quantized.scalar_type() == torch::kQUInt2x4) {
      EXPECT_EQ(back.q_scale(), quantized.q_scale());
    } else {
      EXPECT_TRUE(same_bits(back.dequantize(), quantized.dequantize()));
    }
  }
  if (at::hasMKLDNN()) {
    const Tensor back = trip(real.to_mkldnn());
    EXPECT_TRUE(back.is_mkldnn() && same_bits(back.to_dense(), real));
  }
}

/// Reads every element, having checked that those of a strided tensor are in its storage.
void use(const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_meta() || tensor.numel() == 0 || tensor.numel() > 1 << 20)
    return;
  if (tensor.is_nested()) return (void)std::ranges::for_each(tensor.unbind(), use);
  if (tensor.layout() == c10::kStrided && !tensor.is_quantized()) {
    ASSERT_LE(at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                               static_cast<std::size_t>(tensor.storage_offset())),
              tensor.storage().nbytes());
  }
  if (tensor.is_leaf() && tensor.grad().defined() && !tensor.grad().is_nested()) {
    ASSERT_EQ(tensor.grad().sizes(), tensor.sizes());
  }
  try {
    static_cast<void>((tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense()).clone());
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): torch may refuse, but not crash.
  }
}

TEST(Tensor, NoEditToAMessageBuildsATensorThatReadsOutsideItsStorage) {
  const Tensor dense = torch::arange(12.0).view({3, 4});
  const Tensor graded = dense.clone().requires_grad_();
  graded.mutable_grad() = dense.clone();
  const Tensors tensors{
      dense,
      dense.t()[1],
      graded,
      dense.to_sparse(),
      dense.to_sparse_csr(),
      dense.to_sparse_bsc({1, 2}),
      torch::quantize_per_tensor(dense, 0.5, 1, torch::kQInt8),
      torch::quantize_per_channel(dense, torch::ones({3}), torch::zeros({3}), 0, torch::kQUInt4x2),
      at::_nested_tensor_from_tensor_list({dense[0], dense[1].slice(0, 2)})};
  const std::string message = bytes_of(tensors);
  sealift::core::FrameSource source;
  source.add(sealift::core::bytes_of(message));
  sealift::core::Decoder decoder(source, {});
  std::vector<std::string> buffers;
  for (const std::uint32_t i : decoder.all_buffers())
    buffers.emplace_back(reinterpret_cast<const char*>(decoder.block(i).data),
                         decoder.graph().buffers[i].size);
  std::minstd_rand random(1);
  const auto edit = [&](std::string& bytes) {
    const int steps[] = {1, 2, 4, 8, 32, -1, -2, -4, 128};
    const std::size_t unit = random() % 8 == 0 ? 1 : 4;  // Mostly a number's lowest byte.
    char& byte = bytes[random() % bytes.size() / unit * unit];
    byte = static_cast<char>(byte + steps[random() % std::size(steps)]);
  };
  const char* const wanted = std::getenv("SEALIFT_FORGERIES");
  const int trials = wanted ? std::stoi(wanted) : 3000;
  int loaded = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::string manifest = forge::manifest_of(decoder.graph());
    std::vector<std::string> chunks = buffers;
    for (int i = trial % 3; i >= 0; --i)
      edit(random() % 4 == 0 ? chunks[random() % chunks.size()] : manifest);
    try {
      std::ranges::for_each(sealift::deserialize<Tensors>(forge::message_of(manifest, chunks),
                                                          {.max_bytes = 10'000'000}),
                            use);
      ++loaded;
    } catch (const sealift::Error& error) {
      ASSERT_THAT(error.what(), Not(HasSubstr("checksum")));
    }
  }
  EXPECT_GT(loaded, trials / 20);
  EXPECT_LT(loaded, trials - trials / 20);
}

TEST(Tensor, SparseIndicesAreCopiedAndCountAtTheirFullSize) {
  const Tensor indices = torch::tensor({{1}});
  const Tensors back =
      trip(Tensors{indices, torch::sparse_coo_tensor(indices, torch::ones({1}), {2})});
  back[0].add_(1000);
  EXPECT_EQ(back[1]._indices().item<std::int64_t>(), 1);
  const std::int64_t count = std::int64_t{1} << 40;
  const Tensor huge =
      at::_sparse_coo_tensor_unsafe(indices.expand({1, count}), torch::ones({1}).expand({count}),
                                    {2}, torch::layout(torch::kSparse));
  EXPECT_THAT(ERROR_OF(limit, trip(huge)), HasSubstr("max_bytes"));
}

TEST(Tensor, GradientsAndRequiresGradAreKept) {
  const Tensor dense = torch::randn({3}, torch::requires_grad());
  const Tensor table = torch::randn({5, 2}, torch::requires_grad());
  (dense.square().sum() + torch::embedding(table, torch::tensor({1, 1}), -1, false, true).sum())
      .backward();
  const Tensors back = trip({dense, table, dense * 2, dense.detach()});
  EXPECT_TRUE(same_bits(back[0].grad(), dense.grad()));
  EXPECT_TRUE(back[1].grad().is_sparse() &&
              same_bits(back[1].grad().to_dense(), table.grad().to_dense()));
  EXPECT_TRUE(back[0].requires_grad() && back[2].requires_grad() && !back[3].requires_grad());
}

TEST(Tensor, LoadedTensorsCanBeResized) {
  const Tensors tensors{torch::arange(10), torch::arange(1'000'000)};
  by_every_route<Tensors>(tensors, [&](const Tensors& back) {
    for (std::size_t i = 0; i < back.size(); ++i) {
      const std::int64_t size = tensors[i].numel();
      back[i].resize_({2 * size}).slice(0, size).fill_(-1);
      EXPECT_TRUE(same_bits(back[i].slice(0, 0, size), tensors[i]));
    }
  });
}

TEST(Tensor, AFreedStorageIsAnErrorWithItsPlace) {
  const Tensor sharded = torch::ones({100});
  sharded.storage().set_nbytes(0);
  EXPECT_THAT(ERROR_OF(invalid, bytes_of(Tensors{torch::ones({1}), sharded})),
              HasSubstr("at [1]: the tensor's storage was freed"));
}

TEST(Tensor, AHostTensorIsATorchTensor) {
  const Tensor tensor = torch::randn({3, 4}, torch::kBFloat16).t();
  auto host = convert<sealift::HostTensor>(tensor);
  EXPECT_EQ(host.dtype, "bfloat16");
  EXPECT_TRUE(same_bits(convert<Tensor>(host), tensor));
  host.dtype = "float64";
  EXPECT_THAT(ERROR_OF(damaged, convert<Tensor>(host)), HasSubstr("dtype"));
  host.dtype = "float7";
  EXPECT_THAT(ERROR_OF(unsupported, convert<Tensor>(host)), HasSubstr("no dtype 'float7'"));
}

TEST(Tensor, RestoreWritesIntoAnyLayoutOfTarget) {
  const Tensor saved = torch::randn({300, 400});
  const Tensor backing = torch::zeros({300, 800});
  Tensors targets{torch::zeros({300, 400}), torch::zeros({400, 300}).t(), backing.slice(1, 0, 400),
                  torch::zeros({300, 400}).to_sparse(), torch::zeros({1}).expand({5})};
  const Tensors handles = targets;
  sealift::restore(targets, sealift::serialize(Tensors{saved, saved, saved, saved.to_sparse(),
                                                       torch::ones({1}).expand({5})}));
  for (std::size_t i = 0; i < 4; ++i) EXPECT_TRUE(same_bits(handles[i].to_dense(), saved)) << i;
  EXPECT_TRUE(same_bits(handles[4], torch::ones({5})));
  EXPECT_EQ(backing.slice(1, 400).count_nonzero().item<int>(), 0);
}

TEST(Tensor, PastFourGibibytesArrivesWhole) {
  if (sealift::core::system::physical_memory() < (12UL << 30))
    GTEST_SKIP() << "needs 12 GiB of memory";
  constexpr std::int64_t size = (std::int64_t{1} << 32) + 1001;
  const sealift::Bytes untouched(size);
  const Tensor large =
      torch::from_blob(const_cast<std::byte*>(untouched.data()), {size}, torch::kByte);
  const Tensor marks = large.slice(0, 1000, size, 1 << 29);
  marks.copy_(torch::arange(1, marks.numel() + 1));
  const auto is_whole = [&](const Tensor& back) { return same_bits(back, large); };
  EXPECT_TRUE(is_whole(sealift::deserialize<Tensor>(sealift::serialize(large))));
  const TempFolder folder;
  sealift::save(large, folder / "large");
  EXPECT_TRUE(is_whole(sealift::load<Tensor>(folder / "large")));
}

TEST(Tensor, RestoreFromFramesThatBorrowTheTargetSwapsTwoTensors) {
  for (const bool transposed : {false, true}) {
    Tensor a = torch::randn({300, 300});
    Tensor b = transposed ? torch::randn({300, 300}).t() : torch::randn({300, 300});
    const auto before = std::pair(a.clone(), b.clone());
    sealift::restore(std::tie(a, b), sealift::serialize(std::pair(b, a)));
    EXPECT_TRUE(same_bits(a, before.second) && same_bits(b, before.first));
  }
}

struct Compact {
  Tensor values = torch::zeros({3});
  bool has_bias = false;
  Tensor bias = torch::zeros({3});
};

void describe(sealift::Fields& fields, Compact& compact) {
  fields("has_bias", compact.has_bias);
  if (compact.has_bias) fields("bias", compact.bias);
  Tensor half = compact.values.to(torch::kHalf);
  fields("values", half);
  if (fields.loading()) compact.values = half.to(torch::kFloat);
}

TEST(Tensor, LocalAndConditionalTensorsInADescribeAreRestored) {
  Compact target;
  const Tensor bias = target.bias;
  sealift::restore(target, sealift::serialize(Compact{torch::arange(3.0), true, torch::ones({3})}));
  EXPECT_TRUE(same_bits(target.values, torch::arange(3.0)));
  EXPECT_TRUE(target.has_bias && same_bits(bias, torch::ones({3})));
  sealift::restore(target, sealift::serialize(Compact()));
  EXPECT_TRUE(!target.has_bias && same_bits(target.values, torch::zeros({3})));
}

}  // namespace tensor_test
