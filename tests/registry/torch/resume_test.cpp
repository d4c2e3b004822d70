#include <sealift/registry/sampler.hpp>
#include <sealift/registry/torch/checkpointer.hpp>
#include <support/torch.hpp>

namespace resume_test {

namespace optim = torch::optim;
using OptimizerPointer = std::unique_ptr<optim::Optimizer>;
using MakeOptimizer = std::function<OptimizerPointer(Net&, double rate)>;

void train(Net& net, optim::Optimizer& optimizer, int steps, const Tensor& batch = inputs()) {
  for (int i = 0; i < steps; ++i) {
    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = (net(batch) - batch.flip(0)).square().mean();
      loss.backward();
      return loss;
    });
  }
}

/// The second group has the options that a default-constructed struct has, which LibTorch's
/// constructors would overwrite with the optimizer's defaults.
template <class T, class Options>
MakeOptimizer grouped(Options options) {
  return [=](Net& net, double rate) {
    std::vector<Tensor> rest;
    for (const auto& item : net->named_parameters()) {
      if (item.key() != "scale") rest.push_back(*item);
    }
    auto optimizer =
        std::make_unique<T>(std::vector<optim::OptimizerParamGroup>{rest, std::vector{net->scale}},
                            Options(options).lr(rate));
    optimizer->param_groups()[1].set_options(std::make_unique<Options>(rate / 10));
    return optimizer;
  };
}

std::vector<MakeOptimizer> every_optimizer() {
  return {
      grouped<optim::SGD>(optim::SGDOptions(1).momentum(0.9).nesterov(true).weight_decay(0.1)),
      grouped<optim::Adam>(optim::AdamOptions().betas({0.8, 0.9}).amsgrad(true).eps(1e-4)),
      grouped<optim::AdamW>(optim::AdamWOptions().weight_decay(0.3)),
      grouped<optim::RMSprop>(optim::RMSpropOptions().momentum(0.5).centered(true).alpha(0.7)),
      grouped<optim::Adagrad>(optim::AdagradOptions().lr_decay(0.1).initial_accumulator_value(0.2)),
      [](Net& net, double rate) {
        return std::make_unique<optim::LBFGS>(
            net->parameters(), optim::LBFGSOptions(rate).max_iter(2).history_size(3));
      }};
}

/// The optimizer comes first, so its parameters are met before their module.
struct Training {
  OptimizerPointer optimizer;
  Net model;
};

Training start(const MakeOptimizer& make, double rate = 0.01, NetConfig config = {}) {
  Net net = make_net(config);
  return {make(net, rate), net};
}

void expect_same_future(Training& a, Training& b) {
  const Tensor before = b.model->first->weight.clone();
  train(a.model, *a.optimizer, 3);
  train(b.model, *b.optimizer, 3);
  EXPECT_FALSE(same_bits(b.model->first->weight, before));
  EXPECT_TRUE(same_state(*a.model, *b.model));
}

const MakeOptimizer adam = every_optimizer()[1];

TEST(Resume, EveryLoadedOptimizerMovesItsModelBitForBit) {
  for (const auto& make : every_optimizer()) {
    for (const int steps : {0, 3}) {
      Training original = start(make);
      train(original.model, *original.optimizer, steps);
      Training loaded = round_trip(original);
      EXPECT_TRUE(bytes_of(loaded) == bytes_of(original));
      expect_same_future(original, loaded);
    }
  }
}

TEST(Resume, StateFollowsNamesAndSavedOptionsWinEachTime) {
  for (const auto& make : every_optimizer()) {
    Training original = start(make);
    train(original.model, *original.optimizer, 3);
    const auto message = sealift::to_bytes(original);
    Training target = start(make, 0.05, {.reversed = true});
    sealift::restore(target, message);
    train(target.model, *target.optimizer, 2);
    sealift::restore(target, message);
    expect_same_future(original, target);
  }
}

TEST(Resume, ATorchCheckpointerCarriesDropoutAndThePlaceInTheEpoch) {
  const TempFolder folder;
  const auto run = [&](const char* name, std::uint64_t seed, std::int64_t last_step) {
    torch::manual_seed(seed);
    Training training = start(adam, 0.01, {.dropout = 0.5});
    sealift::Sampler sampler(6, {.batch_size = 2});
    auto state = sealift::bundle("training", training, "sampler", sampler);
    sealift::TorchCheckpointer checkpoints(folder / name, {.every_steps = 4, .background = true});
    for (std::int64_t step = checkpoints.restore(state); step < last_step;) {
      const std::vector<std::int64_t> batch = sampler.next();
      if (batch.empty()) continue;
      train(training.model, *training.optimizer, 1, inputs().index_select(0, torch::tensor(batch)));
      checkpoints.save_if_due(state, ++step);
    }
    return training.model;
  };
  run("stopped", 1, 6);
  const Net resumed = run("stopped", 2, 10);
  EXPECT_TRUE(same_state(*resumed, *run("unbroken", 1, 10)));
}

TEST(Resume, RestoringAFreshOptimizerClearsOldState) {
  Training original = start(adam);
  Training target = start(adam);
  train(target.model, *target.optimizer, 2);
  sealift::restore(target, sealift::serialize(original));
  EXPECT_EQ(target.optimizer->state().size(), 0U);
  expect_same_future(original, target);
}

TEST(Resume, ANullOptimizerIsBuiltOnTheRestoredModel) {
  Training original = start(adam);
  train(original.model, *original.optimizer, 2);
  Training target{nullptr, make_net()};
  sealift::restore(target, sealift::serialize(original));
  expect_same_future(original, target);
}

TEST(Resume, AnOptimizerSavedApartFindsItsParametersByValueNeverByPosition) {
  Training original = start(adam);
  train(original.model, *original.optimizer, 2);
  const auto message = sealift::to_bytes(original.optimizer);
  Training target = start(adam, 0.01, {.reversed = true});
  EXPECT_THAT(ERROR_OF(mismatch, sealift::restore(target.optimizer, message)),
              HasSubstr("restore the model together with its optimizer"));
  sealift::restore(target.model, sealift::serialize(original), {.at = "model"});
  sealift::restore(target.optimizer, message);
  expect_same_future(original, target);
}

TEST(Resume, AnOptimizerIsNeverLoadedUnlinkedOrLeftOut) {
  const Training original = start(adam);
  EXPECT_THAT(ERROR_OF(mismatch, convert<OptimizerPointer>(original, {.at = "optimizer"})),
              HasSubstr("would not move its model"));
  EXPECT_THAT(ERROR_OF(mismatch, convert<Training>(sealift::bundle("model", original.model))),
              HasSubstr("needs the field 'optimizer'"));
}

TEST(Resume, AnotherOptimizerOrGroupingIsRefused) {
  const Training original = start(adam);
  Training other = start(every_optimizer()[2]);
  const std::string before = bytes_of(other);
  EXPECT_THAT(
      ERROR_OF(mismatch, sealift::restore(other, sealift::serialize(original))),
      HasSubstr("optimizer is a torch.optim.AdamW, but the message has a torch.optim.Adam"));
  EXPECT_TRUE(bytes_of(other) == before);
  other.optimizer = std::make_unique<optim::Adam>(other.model->parameters());
  EXPECT_THAT(ERROR_OF(mismatch, sealift::restore(other, sealift::serialize(original))),
              HasSubstr("in different groups"));
}

TEST(Resume, FullPrecisionMomentsOnHalfPrecisionParametersAreUnchanged) {
  const auto moments = [](Training& training) -> optim::AdamParamState& {
    return dynamic_cast<optim::AdamParamState&>(
        *training.optimizer->state().at(training.model->scale.unsafeGetTensorImpl()));
  };
  Training original = start(adam);
  train(original.model, *original.optimizer, 2);
  original.optimizer->zero_grad();
  original.model->to(torch::kHalf);
  Training loaded = round_trip(original);
  Training restored = start(adam);
  restored.model->to(torch::kHalf);
  sealift::restore(restored, sealift::serialize(original));
  ASSERT_EQ(moments(original).exp_avg().dtype(), torch::kFloat);
  EXPECT_TRUE(same_bits(moments(loaded).exp_avg(), moments(original).exp_avg()));
  EXPECT_TRUE(same_bits(moments(restored).exp_avg_sq(), moments(original).exp_avg_sq()));
}

struct Checkpoint {
  Net model;
  optim::Adam optimizer;
  int added_later = 5;
};

TEST(Resume, AnOptimizerLoadsByValue) {
  const Training original = start(adam);
  auto loaded = convert<Checkpoint>(original);
  EXPECT_TRUE(loaded.optimizer.param_groups()[1].params()[0].is_same(loaded.model->scale));
  EXPECT_EQ(loaded.added_later, 5);
}

/// Dropout, shuffling and two schedulers, with everything that a checkpoint needs.
struct Job {
  Net model = make_net({.dropout = 0.3});
  optim::Adam optimizer{model->parameters(), 0.05};
  optim::StepLR decay{optimizer, 4, 0.8};
  optim::ReduceLROnPlateauScheduler plateau{optimizer, optim::ReduceLROnPlateauScheduler::min, 0.5F,
                                            3};
  Tensor order;
  int step = 0;

  auto state() {
    return sealift::bundle("model", model, "optimizer", optimizer, "decay", decay, "plateau",
                           plateau, "random", default_generator(), "order", order, "step", step);
  }

  void run_until(int end) {
    for (; step < end; ++step) {
      if (step % 3 == 0) order = torch::randperm(6).reshape({3, 2});
      train(model, optimizer, 1, inputs().index_select(0, order[step % 3]));
      decay.step();
      plateau.step(static_cast<float>(step));
    }
  }
};

TEST(Resume, ARunStoppedInMidEpochEndsBitEqualToAnUnbrokenOne) {
  const TempFolder folder;
  torch::manual_seed(3);
  Job unbroken;
  unbroken.run_until(7);
  sealift::save(unbroken.state(), folder / "checkpoint");
  unbroken.run_until(20);

  Job resumed;
  sealift::restore(resumed.state(), folder / "checkpoint");
  EXPECT_EQ(resumed.step, 7);
  resumed.run_until(20);
  EXPECT_TRUE(same_state(*resumed.model, *unbroken.model));
  EXPECT_EQ(resumed.optimizer.param_groups()[0].options().get_lr(),
            unbroken.optimizer.param_groups()[0].options().get_lr());
}

TEST(Resume, ASchedulerWithOtherConstantsIsReportedAndNeverRebuilt) {
  Job job;
  const auto other = std::make_unique<optim::StepLR>(job.optimizer, 5, 0.8);
  EXPECT_THAT(ERROR_OF(mismatch, sealift::restore(other, sealift::serialize(job.decay))),
              HasSubstr("step_size is fixed at construction"));
  EXPECT_THAT(ERROR_OF(unsupported, convert<std::unique_ptr<optim::LRScheduler>>(job.decay)),
              HasSubstr("sealift::restore"));
}

TEST(Resume, ALoadedGeneratorContinuesOnItsOwn) {
  at::Generator generator = at::make_generator<at::CPUGeneratorImpl>(9);
  torch::randn({3}, generator);
  const at::Generator loaded = round_trip(generator);
  EXPECT_TRUE(same_bits(torch::randn({5}, loaded), torch::randn({5}, generator)));
}

/// Adds its adapter to its weight while it is in eval mode, as LoRA layers do.
struct Merging : nn::Module {
  void train(bool on) override {
    if (on != is_training()) weight.detach().add_(on ? -adapter : adapter);
    Module::train(on);
  }
  Tensor weight = register_parameter("weight", torch::randn({3}));
  Tensor adapter = register_buffer("adapter", torch::randn({3}));
};

TEST(Resume, ModesAreSetBeforeTheWeights) {
  Merging saved;
  saved.eval();
  Merging target;
  sealift::restore(target, sealift::serialize(saved));
  EXPECT_TRUE(!target.is_training() && same_state(target, saved));
}

TEST(Resume, LiveModulesAreNeverErased) {
  const auto expect_kept = [](auto target) {
    const std::string before = bytes_of(target);
    const sealift::Message empty = sealift::serialize(decltype(target)());
    ERROR_OF(mismatch, sealift::restore(target, empty));
    EXPECT_FALSE(sealift::restore(target, empty, {.strict = false}).empty());
    EXPECT_TRUE(bytes_of(target) == before);
  };
  const Net net = make_net();
  expect_kept(net.ptr());
  expect_kept(std::optional(net));
  expect_kept(std::vector{net});
  expect_kept(std::map<std::string, Net>{{"net", net}});
  expect_kept(std::multimap<int, Net>{{1, net}});
  expect_kept(std::make_shared<Training>(start(adam)));
  expect_kept(start(adam).optimizer);
}

TEST(Resume, StateRestoredInInferenceModeCanBeTrained) {
  Training original = start(adam);
  train(original.model, *original.optimizer, 2);
  Training built = start(adam);
  Training null{nullptr, make_net()};
  for (Training* target : {&built, &null}) {
    const c10::InferenceMode inference;
    sealift::restore(*target, sealift::serialize(original));
    EXPECT_FALSE(target->model->scale.grad().is_inference());
  }
  expect_same_future(original, built);
  train(null.model, *null.optimizer, 3);
  EXPECT_TRUE(same_state(*null.model, *original.model));
}

TEST(Resume, GradientsAndOptimizerStateReuseTheMemoryOfTheOldOnes) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  const TempFolder folder;
  Training training = start(adam, 0.01, {.hidden = 3000});
  train(training.model, *training.optimizer, 1, inputs(3000));
  sealift::save(training, folder / "checkpoint");
  train(training.model, *training.optimizer, 1, inputs(3000));
  const Tensor held = training.model->scale.grad();
  const Tensor held_values = held.clone();
  EXPECT_LT(peak_growth([&] { sealift::restore(training, folder / "checkpoint"); }), 64'000'000U);
  EXPECT_TRUE(bytes_of(training) == read_file(folder / "checkpoint"));
  EXPECT_TRUE(same_bits(held, held_values));
}

}  // namespace resume_test
