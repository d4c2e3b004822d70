// Trains models in worker processes, and checks them bit for bit against training in this one.

#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>
#include <stdexcept>
#include <string>

#include "common/jobs.hpp"
#include "harness/options.hpp"
#include "harness/snapshot.hpp"
#include "harness/worker.hpp"

namespace sealift::programs {
namespace {

// More than a pipe holds, so that a worker that doesn't read blocks its parent.
constexpr std::size_t example_count = 2048;
constexpr int warm_up_steps = 3;

Plan plan_for(int steps) {
  return {.steps = steps, .batch_size = 16, .decay = std::pow(0.9, 1.0 / steps), .threads = 1};
}

/// The options are not the defaults, so that losing one changes the training.
std::unique_ptr<torch::optim::Optimizer> make_optimizer(const torch::nn::Module& model, int index) {
  using namespace torch::optim;
  const std::vector<torch::Tensor> weights = model.parameters();
  switch (index % 5) {
    case 0:
      return std::make_unique<Adam>(weights, AdamOptions(2e-3).betas({0.8, 0.99}).amsgrad(true));
    case 1:
      return std::make_unique<SGD>(weights, SGDOptions(0.02).momentum(0.9).nesterov(true));
    case 2:
      return std::make_unique<AdamW>(weights, AdamWOptions(2e-3).weight_decay(0.1));
    case 3:
      return std::make_unique<RMSprop>(weights, RMSpropOptions(1e-3).momentum(0.5).centered(true));
    default:
      return std::make_unique<Adagrad>(weights, AdagradOptions(0.01).lr_decay(0.01));
  }
}

/// Each worker gets its own shape, seed and optimizer. A few steps give the optimizer its state.
Job make_job(int index, int steps) {
  const auto seed = static_cast<unsigned>(index);
  Job job{make_learner({.channels = 4 + index, .hidden = 32, .dropout = 0.3}, seed),
          to_tensors(generate_examples(example_count, seed)), plan_for(steps)};
  job.learner.optimizer = make_optimizer(*job.learner.model, index);
  train(job.learner, job.data, plan_for(warm_up_steps));
  return job;
}

void expect_none(const std::vector<std::string>& problems, std::string heading) {
  if (problems.empty()) return;
  for (const std::string& problem : problems) heading += "\n  " + problem;
  throw std::runtime_error(heading);
}

/// Trains `job` here, on the objects that were sent, and holds the worker's result against it.
void check(const std::string& worker, Job& job, Result& result) {
  train(job.learner, job.data, job.plan);
  const Snapshot returned = take_snapshot(result.learner);
  expect_none(differences(take_snapshot(job.learner), returned),
              worker + " differs from training in one process:");

  // Equal values are not enough: the returned optimizer must drive the returned model.
  train(job.learner, job.data, plan_for(1));
  train(result.learner, job.data, plan_for(1));
  const auto parameters = result.learner.model->named_parameters();
  if (std::ranges::none_of(parameters, [&](const auto& parameter) {
        return count_different_values(returned.at("parameter " + parameter.key()), *parameter) != 0;
      })) {
    throw std::runtime_error(worker + " returned a model that a further step does not move");
  }
  expect_none(differences(take_snapshot(job.learner), take_snapshot(result.learner)),
              worker + " differs from training in one process after a further step:");

  const torch::optim::Optimizer& optimizer = *result.learner.optimizer;
  std::cout << worker << ": " << c10::demangle(typeid(optimizer).name()) << ", loss " << result.loss
            << ", " << returned.size() << " tensors identical, also after a further step\n";
}

void run(const HarnessOptions& options) {
  std::deque<WorkerProcess> workers;
  std::vector<Job> jobs;
  for (int i = 0; i < options.workers; ++i) {
    workers.emplace_back("worker " + std::to_string(i),
                         std::vector{i == options.faulty_worker ? options.fault : "none"},
                         Seconds(options.timeout));
    std::cout << "started " << workers.back().name() << '\n';
    jobs.push_back(make_job(i, options.steps));
  }
  for (WorkerProcess& worker : workers) worker.wait_until_started();
  for (std::size_t i = 0; i < workers.size(); ++i) send_job(workers[i], jobs[i]);
  for (std::size_t i = 0; i < workers.size(); ++i) {
    Result result = receive_result(workers[i]);
    check(workers[i].name(), jobs[i], result);
  }
  for (WorkerProcess& worker : workers) worker.finish();
  std::cout << "every worker matches training in one process, bit for bit\n";
}

}  // namespace
}  // namespace sealift::programs

int main(int argc, char** argv) try {
  using namespace sealift::programs;
  register_model();
  if (is_worker(argc, argv)) {
    return run_worker(
        [&](Channel channel) { serve(channel, argc > 2 ? fault_named(argv[2]) : Fault::none); });
  }
  std::cout << std::unitbuf;
  run(parse_harness_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
