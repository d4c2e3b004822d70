#include <support/torch.hpp>

namespace module_test {

using ModulePointer = std::shared_ptr<nn::Module>;

ModulePointer trip(const ModulePointer& module) {
  return round_trip(module);
}

template <class Holder>
Holder trip(const Holder& holder) {
  return Holder(
      std::dynamic_pointer_cast<typename Holder::ContainedType>(trip(ModulePointer(holder.ptr()))));
}

template <class... Args>
sealift::RestoreReport restore_from(const nn::Module& saved, nn::Module& target, Args... options) {
  return sealift::restore(target, sealift::serialize(saved), options...);
}

/// Holds what it is given, and is never registered.
struct Holder : nn::Module {
  explicit Holder(const std::vector<std::pair<std::string, ModulePointer>>& children) {
    for (const auto& [name, child] : children) register_module(name, child);
  }
};

ModulePointer linear(std::int64_t outputs = 2) {
  return nn::Linear(2, outputs).ptr();
}

TEST(Module, AUserModuleIsRebuiltThroughABasePointerInAFreshObject) {
  Net net = make_net({.hidden = 200, .dropout = 0.25});
  net(inputs(200)).sum().backward();
  net->eval();
  net->dropout->train();
  net->first->bias.set_requires_grad(false);
  by_every_route<ModulePointer>(net.ptr(), [&](const ModulePointer& base) {
    auto* back = base->as<Net>();
    ASSERT_NE(back, nullptr);
    EXPECT_TRUE(same_state(*net, *back));
    EXPECT_TRUE(!back->is_training() && !back->norm->is_training() && back->dropout->is_training());
    EXPECT_TRUE(back->first->weight.requires_grad() && !back->first->bias.requires_grad());
    EXPECT_TRUE(same_bits(back->scale.grad(), net->scale.grad()));
    torch::manual_seed(1);
    const Tensor expected = net(inputs(200));
    torch::manual_seed(1);
    EXPECT_TRUE(same_bits(back->forward(inputs(200)), expected));
  });
}

TEST(Module, LoadingDrawsNoRandomNumbersAndSavingChangesNothing) {
  const Net net = make_net({.hidden = 200});
  const Tensor before = default_generator().get_state();
  const std::string first = bytes_of(net);
  EXPECT_TRUE(bytes_of(trip(net)) == first);
  EXPECT_TRUE(bytes_of(net) == first);
  EXPECT_TRUE(same_bits(default_generator().get_state(), before));
  EXPECT_GT(nn::Linear(200, 200)->weight.abs().sum().item<float>(), 0)
      << "initialization is back on";
}

TEST(Module, ChangesAfterConstructionAreKept) {
  Net net = make_net();
  net->second = net->replace_module("second", nn::Linear(nn::LinearOptions(4, 9).bias(false)));
  net->dropout->options.p(0.75);
  net->to(torch::kDouble);
  net->eval();
  Net back = trip(net);
  EXPECT_EQ(back->dropout->options.p(), 0.75);
  EXPECT_EQ(back->second->options.out_features(), 9);
  EXPECT_TRUE(same_bits(back(inputs().to(torch::kDouble)), net(inputs().to(torch::kDouble))));
}

TEST(Module, BuiltInLayersAreRebuiltWithTheirOptions) {
  const auto expect_same_output = [](const nn::Sequential& model, const Tensor& input) {
    nn::Sequential original = model;
    nn::Sequential back = trip(model);
    EXPECT_EQ(c10::str(back), c10::str(model));
    torch::manual_seed(2);
    const Tensor expected = original->forward(input);
    torch::manual_seed(2);
    EXPECT_TRUE(same_bits(back->forward(input), expected)) << model;
  };
  expect_same_output(
      nn::Sequential(
          nn::Conv2d(nn::Conv2dOptions(2, 4, {3, 1})
                         .padding({1, 0})
                         .padding_mode(torch::kReflect)
                         .groups(2)),
          nn::Conv2d(nn::Conv2dOptions(4, 4, 3).padding(torch::kSame).dilation(2).bias(false)),
          nn::BatchNorm2d(nn::BatchNormOptions(4).momentum(std::nullopt)),
          nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.3)),
          nn::ConvTranspose2d(
              nn::ConvTranspose2dOptions(4, 4, 3).stride(2).padding(1).output_padding(1)),
          nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).ceil_mode(true)), nn::GroupNorm(2, 4),
          nn::Dropout2d(0.2),
          nn::Upsample(nn::UpsampleOptions()
                           .scale_factor(std::vector{2.0, 2.0})
                           .mode(torch::kBilinear)
                           .align_corners(true)),
          nn::InstanceNorm2d(nn::InstanceNormOptions(4).affine(true)),
          nn::AvgPool2d(nn::AvgPool2dOptions(2).divisor_override(3)),
          nn::AdaptiveAvgPool2d(nn::AdaptiveAvgPool2dOptions({2, std::nullopt})), nn::Flatten(),
          nn::Softmax(1)),
      torch::randn({3, 2, 8, 8}));
  expect_same_output(
      nn::Sequential(
          {{"embed", nn::Embedding(nn::EmbeddingOptions(9, 4).padding_idx(0))},
           {"attend", nn::TransformerEncoderLayer(
                          nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(8).activation(
                              torch::kGELU))},
           {"stack",
            nn::TransformerEncoder(
                nn::TransformerEncoderOptions(
                    nn::TransformerEncoderLayerOptions(4, 1).dim_feedforward(6), 2)
                    .norm(nn::AnyModule(nn::LayerNorm(nn::LayerNormOptions({4}).eps(0.1)))))},
           {"conv", nn::Conv1d(3, 3, 1)},
           {"gelu", nn::GELU(nn::GELUOptions().approximate("tanh"))},
           {"prelu", nn::PReLU()},
           {"out", nn::Sigmoid()}}),
      torch::randint(9, {2, 3}));
}

TEST(Module, RecurrentWeightsPackedInOneBufferStayPacked) {
  nn::LSTM lstm(nn::LSTMOptions(4, 3).num_layers(2).bidirectional(true));
  const Tensor packed = nn::utils::parameters_to_vector(lstm->parameters()).detach();
  nn::utils::vector_to_parameters(packed, lstm->parameters());
  nn::LSTM back = trip(lstm);
  EXPECT_TRUE(same_bits(std::get<0>(back(inputs().unsqueeze(1))),
                        std::get<0>(lstm(inputs().unsqueeze(1)))));
  for (const Tensor& weight : back->parameters())
    EXPECT_TRUE(weight.is_alias_of(back->parameters()[0]));
}

TEST(Module, ContainersKeepTheirContentsAndSharing) {
  const Net net = make_net();
  nn::ParameterDict scales;
  scales->insert("scale", net->scale);
  nn::ModuleDict dict(std::vector<std::pair<std::string, ModulePointer>>{
      {"scales", scales.ptr()},
      {"list", nn::ModuleList(net->first, net->first).ptr()},
      {"wrapped", nn::Sequential(net).ptr()}});
  nn::ModuleDict back = trip(dict);
  const auto& inner = back->at<nn::SequentialImpl>("wrapped").at<NetImpl>(0);
  EXPECT_EQ(back->at<nn::ModuleListImpl>("list")[0], inner.first.ptr());
  EXPECT_EQ(back->at<nn::ModuleListImpl>("list")[1], inner.first.ptr());
  EXPECT_TRUE(back->at<nn::ParameterDictImpl>("scales").get("scale").is_same(inner.scale));
  EXPECT_TRUE(same_state(inner, *net));
}

struct LanguageModelImpl : nn::Module, sealift::ExtraState {
  explicit LanguageModelImpl(bool tie_weights) : tied(tie_weights) {
    register_module("head", head);
    register_module("embed", embed);
    if (tied) head->weight = embed->weight;
    table = register_parameter("table", embed->weight);
  }

  Tensor forward(const Tensor& tokens) {
    ++calls;
    return head(embed(tokens));
  }

  void describe(sealift::Fields& fields) override { fields("calls", calls); }

  bool tied;
  int calls = 0;
  nn::Linear head{100, 1000};
  nn::Embedding embed{1000, 100};
  Tensor table;
};
TORCH_MODULE(LanguageModel);

TEST(Module, TiedWeightsAreStoredOnceAndAreOneObject) {
  sealift::registry().add_module<LanguageModel>(
      "test.LanguageModel", [](const LanguageModelImpl& model) { return model.tied; });
  for (const bool in_constructor : {true, false}) {
    LanguageModel model(in_constructor);
    model->head->weight = model->embed->weight;
    const Tensor expected = model(torch::arange(5));
    EXPECT_LT(bytes_of(model).size(), 810'000U)
        << "the table, and the head's own weight that LibTorch still registers";
    LanguageModel back = trip(model);
    EXPECT_TRUE(back->head->weight.is_same(back->embed->weight) &&
                back->table.is_same(back->embed->weight));
    EXPECT_EQ(back->calls, 1);
    EXPECT_TRUE(same_bits(back(torch::arange(5)), expected));
    EXPECT_TRUE(same_state(*back, *model));

    LanguageModel target(true);
    restore_from(*model, *target);
    EXPECT_EQ(target->calls, 1);
    EXPECT_TRUE(same_bits(target(torch::arange(5)), expected));
  }
  const LanguageModel tied(true);
  std::map<std::string, Tensor> state;
  for (const auto& item : tied->named_parameters()) state[item.key()] = *item;
  LanguageModel from_state(true);
  const auto report = sealift::restore(from_state, sealift::serialize(state), {.strict = false});
  EXPECT_THAT(report.missing, ElementsAre("extra"));
  EXPECT_THAT(report.mismatched, IsEmpty());
  EXPECT_TRUE(same_state(*from_state, *tied) && same_bits(from_state->head->weight, tied->table));
  EXPECT_THAT(ERROR_OF(mismatch, restore_from(*LanguageModel(false), *LanguageModel(true))),
              HasSubstr("shares its memory"));
}

struct Classifier : nn::Module {
  explicit Classifier(Net given) : backbone(register_module("backbone", given)) {}
  Net backbone;
};

TEST(Module, AModuleInAConfigIsSharedWithItsOtherUsers) {
  sealift::registry().add_module<Classifier>("test.Classifier", &Classifier::backbone);
  const Net net = make_net();
  const auto back = round_trip(std::vector<ModulePointer>{
      net->first.ptr(), std::make_shared<Classifier>(net), std::make_shared<Classifier>(net)});
  EXPECT_EQ(back[1]->as<Classifier>()->backbone.ptr(), back[2]->as<Classifier>()->backbone.ptr());
  EXPECT_EQ(back[1]->as<Classifier>()->backbone->first.ptr(), back[0]);
  EXPECT_TRUE(same_state(*back[2]->as<Classifier>()->backbone, *net));
}

TEST(Module, AnUnregisteredModuleIsNamedAndCanBeRestored) {
  const auto make = [] { return nn::Sequential(nn::Linear(4, 2), nn::Functional(torch::relu)); };
  nn::Sequential saved = make();
  saved->eval();
  EXPECT_THAT(ERROR_OF(unsupported, trip(saved)),
              AllOf(HasSubstr("at 1: the module 'torch::nn::FunctionalImpl'"),
                    HasSubstr("sealift::restore")));
  nn::Sequential target = make();
  const Tensor handle = target->parameters()[0];
  restore_from(*saved, *target);
  EXPECT_TRUE(same_bits(handle, saved->parameters()[0]));
  EXPECT_FALSE(target[1]->is_training());
}

TEST(Module, AChangedClassIsAnErrorThatNamesTheMember) {
  struct Changed : nn::Module {
    explicit Changed(NetConfig given) : config(given) {}
    NetConfig config;
  };
  sealift::Registry other;
  other.add_module<Changed>("test.Net", &Changed::config);
  EXPECT_THAT(ERROR_OF(mismatch, sealift::deserialize<ModulePointer>(bytes_of(make_net()),
                                                                     {.registry = &other})),
              AllOf(HasSubstr("at scale"), HasSubstr("does not register it")));
  EXPECT_THAT(ERROR_OF(mismatch, convert<nn::Linear>(make_net())),
              HasSubstr("a module of type test.Net"));
}

struct Activated : nn::Module {
  nn::ModuleDict parts =
      register_module("parts", nn::ModuleDict(std::vector<std::pair<std::string, ModulePointer>>{
                                   {"act", nn::ReLU().ptr()}, {"clip", nn::Hardtanh().ptr()}}));
};

TEST(Module, ASwappedChildIsRefusedAndAPoppedOneStaysOut) {
  sealift::registry().add_module<Activated>("test.Activated");
  const auto model = std::make_shared<Activated>();
  model->parts->pop("clip");
  EXPECT_THAT(round_trip(model)->parts->keys(), ElementsAre("act"));
  EXPECT_THAT(trip(model->parts)->keys(), ElementsAre("act"));
  model->parts->update(std::vector{std::pair(std::string("act"), ModulePointer(nn::SELU().ptr()))});
  EXPECT_THAT(ERROR_OF(mismatch, round_trip(model)),
              HasSubstr("at parts.act: its parent's constructor makes a torch::nn::ReLUImpl, but "
                        "the message has a torch::nn::SELUImpl"));
}

struct Seeded : nn::Module {
  Seeded() {
    torch::manual_seed(5);
    register_module("before", linear());
    projection = torch::randn({4});
    register_module("between", linear());
    torch::manual_seed(5);
    offset = torch::randn({4});
  }
  Tensor projection;
  Tensor offset;
};

TEST(Module, ASeededConstructorDrawsItsOwnNumbersAndLeavesTheGeneratorAlone) {
  sealift::registry().add_module<Seeded>("test.Seeded");
  const auto model = std::make_shared<Seeded>();
  for (const int draws : {0, 3}) {
    torch::manual_seed(5);
    torch::rand({draws});
    const Tensor before = default_generator().get_state();
    const auto back = round_trip(model);
    EXPECT_TRUE(same_bits(back->projection, model->projection));
    EXPECT_TRUE(same_bits(back->offset, model->offset));
    EXPECT_TRUE(same_bits(default_generator().get_state(), before));
  }
}

TEST(Module, ATransposedTieIsAViewThatPassesItsGradientOn) {
  nn::Linear decoder(3, 4);
  const nn::Linear encoder(4, 3);
  decoder->weight = encoder->weight.t();
  auto [back_decoder, back_encoder] = round_trip(std::pair(decoder, encoder));
  decoder(inputs(3)).sum().backward();
  back_decoder(inputs(3)).sum().backward();
  EXPECT_TRUE(same_bits(back_decoder->weight, decoder->weight));
  EXPECT_TRUE(same_bits(back_encoder->weight.grad(), encoder->weight.grad()));
}

TEST(Module, OneErrorListsEveryMismatchAndTheTargetIsUnchanged) {
  const ModulePointer half = linear();
  half->to(torch::kHalf);
  const Holder saved(
      {{"good", linear()}, {"wide", linear(3)}, {"extra", linear()}, {"half", half}});
  Holder target({{"good", linear()}, {"wide", linear()}, {"absent", linear()}, {"half", linear()}});
  const std::string before = bytes_of(target);
  EXPECT_THAT(ERROR_OF(mismatch, restore_from(saved, target)),
              AllOf(HasSubstr("wide.weight has shape [2, 2], but the message has [3, 2]"),
                    HasSubstr("half.bias has dtype float32, but the message has float16"),
                    HasSubstr("missing from the message: absent.weight"),
                    HasSubstr("not in the target: extra.bias")));
  EXPECT_TRUE(bytes_of(target) == before);

  const auto report = restore_from(saved, target, sealift::ReadOptions{.strict = false});
  EXPECT_THAT(report.missing, ElementsAre("absent.weight", "absent.bias"));
  EXPECT_THAT(report.unexpected, ElementsAre("extra.weight", "extra.bias"));
  EXPECT_EQ(report.mismatched.size(), 4U);
  EXPECT_TRUE(same_state(*target.children()[0], *saved.children()[0]));
}

TEST(Module, ADamagedMessageLeavesTheTargetUnchanged) {
  const TempFolder folder;
  Net target = make_net({.hidden = 300});
  const std::string before = bytes_of(target);
  for (const char* codec : {"none", "zstd"}) {
    std::string file = bytes_of(make_net({.hidden = 300}), {.codec = codec});
    file[file.size() * 3 / 4] ^= 4;
    write_file(folder / "model", file);
    EXPECT_THAT(ERROR_OF(damaged, sealift::restore(target, folder / "model")),
                HasSubstr("tensor 'second.weight'"));
    EXPECT_THAT(ERROR_OF(damaged, sealift::restore(target, std::istringstream(file))),
                HasSubstr("tensor 'second.weight'"));
    EXPECT_TRUE(bytes_of(target) == before);
  }
}

TEST(Module, WrappersAreReconciledAndARealChildNamedModuleIsLeftAlone) {
  const auto make = [] {
    auto model = std::make_shared<Holder>(Holder({{"module", linear()}}));
    model->register_parameter("weight", torch::randn({2, 2}));
    return model;
  };
  const auto wrap = [](const char* name, const ModulePointer& inner) -> ModulePointer {
    return std::make_shared<Holder>(Holder({{name, inner}}));
  };
  const auto saved = make();
  saved->eval();
  for (const auto& wrapped :
       {ModulePointer(saved), wrap("module", saved), wrap("_orig_mod", wrap("module", saved))}) {
    const auto target = make();
    restore_from(*wrapped, *target);
    EXPECT_TRUE(same_state(*target, *saved) && !target->is_training());
    const auto inner = make();
    restore_from(*wrapped, *wrap("module", inner));
    EXPECT_TRUE(same_state(*inner, *saved));
  }
  const auto child = make();
  restore_from(*wrap("encoder", wrap("_orig_mod", saved)), *wrap("encoder", child));
  EXPECT_TRUE(same_state(*child, *saved));
}

TEST(Module, AStateDictRestoresValuesAndDoesNotFreeze) {
  const std::map<std::string, Tensor> state{{"module.weight", torch::ones({2, 2})},
                                            {"module.bias", torch::zeros({2})}};
  nn::Linear target(2, 2);
  sealift::restore(target, sealift::serialize(state));
  EXPECT_TRUE(same_bits(target->weight, torch::ones({2, 2})) && target->weight.requires_grad());
}

TEST(Module, ACycleThroughAParentIsFollowedOnce) {
  const auto make = [] {
    auto parent = std::make_shared<Holder>(Holder({{"child", linear()}}));
    parent->children()[0]->register_module("parent", parent);
    return parent;
  };
  const auto saved = make();
  const auto target = make();
  restore_from(*saved, *target);
  for (const auto& parent : {saved, target}) parent->children()[0]->unregister_module("parent");
  EXPECT_TRUE(same_state(*saved, *target));
}

TEST(Module, TensorsAreNamedAsInAStateDictAndReadWithoutTheClass) {
  const TempFolder folder;
  const Net net = make_net();
  sealift::save(net, folder / "model");
  const sealift::Registry empty;
  sealift::Archive archive(folder / "model", {.registry = &empty});
  std::vector<std::string> names;
  for (const auto& tensor : archive.tensors()) names.push_back(tensor.name);
  std::vector<std::string> expected = net->named_parameters().keys();
  std::ranges::copy(net->named_buffers().keys(), std::back_inserter(expected));
  EXPECT_THAT(names, testing::UnorderedElementsAreArray(expected));
  EXPECT_TRUE(same_bits(archive.read<Tensor>("second.weight"), net->second->weight));
  EXPECT_TRUE(same_state(*archive.read<nn::BatchNorm1d>("norm"), *net->norm));
}

TEST(Module, AMappedModelCanBeSavedOverItsOwnFile) {
  const TempFolder folder;
  const Net net = make_net({.hidden = 300});
  sealift::save(net, folder / "model");
  const auto mapped = sealift::load<Net>(folder / "model", {.mmap = true});
  sealift::save(mapped, folder / "model");
  EXPECT_TRUE(same_state(*mapped, *net));
  EXPECT_TRUE(same_state(*sealift::load<Net>(folder / "model"), *net));
}

TEST(Module, LoadAndRestoreNeedLittleMemoryBeyondTheTensors) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  const TempFolder folder;
  Net net = make_net({.hidden = 4000});
  EXPECT_LT(peak_growth([&] { sealift::save(net, folder / "model"); }), 64'000'000U);
  EXPECT_LT(peak_growth([&] { sealift::restore(net, folder / "model"); }), 64'000'000U);
  EXPECT_LT(
      peak_growth([&] { EXPECT_EQ(sealift::load<Net>(folder / "model")->config.hidden, 4000); }),
      128'000'000U + 64'000'000U);
}

struct Drawn : nn::Module {
  Drawn() {
    for (int i = 0; i < 16; ++i)
      register_parameter(std::to_string(i), torch::randn({2'000'000}) * 0.02);
  }
};

TEST(Module, ParametersThatAConstructorDrawsAreNotHeldTwice) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  sealift::registry().add_module<Drawn>("test.Drawn");
  const TempFolder folder;
  const Drawn model;
  sealift::save(model, folder / "model");
  ModulePointer back;
  EXPECT_LT(peak_growth([&] { back = sealift::load<ModulePointer>(folder / "model"); }),
            128'000'000U + 64'000'000U);
  EXPECT_TRUE(same_state(*back, model));
}

}  // namespace module_test
