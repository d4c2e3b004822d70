// Trains models in worker processes, on GPUs if there are any, and checks them bit for bit against
// runs that never left their process.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <stdexcept>
#include <string>

#include "common/jobs.hpp"
#include "harness/options.hpp"
#include "harness/reference.hpp"
#include "harness/snapshot.hpp"
#include "harness/worker.hpp"

namespace sealift::programs {
namespace {

void expect_none(const std::vector<std::string>& problems, std::string heading) {
  if (problems.empty()) return;
  for (const std::string& problem : problems) heading += "\n  " + problem;
  throw std::runtime_error(heading);
}

Reference receive_reference(WorkerProcess& worker) {
  worker.wait_until_started();
  Reference reference;
  worker.first_exchange("before its unbroken run arrived", [&](Channel channel) {
    reference = sealift::deserialize<Reference>(Descriptor{channel.in});
  });
  return reference;
}

/// CUDA reads the variable once, so this must come before any use of LibTorch, and after the last
/// worker has been started.
void hide_gpus() {
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  if (torch::cuda::is_available()) throw std::runtime_error("the parent still sees a GPU");
}

/// Holds the worker's result against its unbroken run, and again after a second round trip.
void check(WorkerProcess& worker, const Data& data, const Reference& reference) {
  Result result = receive_result(worker);
  const Snapshot returned = take_snapshot(result.learner);
  expect_none(differences(unpickle(reference.trained), returned),
              worker.name() + " differs from training in one process:");
  Job further{std::move(result.learner), data, plan_for(1)};
  send_job(worker, further);

  // Equal values are not enough: the returned optimizer must drive the returned model, here too.
  train(further.learner, data, further.plan);
  const auto parameters = further.learner.model->named_parameters();
  if (std::ranges::none_of(parameters, [&](const auto& parameter) {
        return count_different_values(returned.at("parameter " + parameter.key()), *parameter) != 0;
      })) {
    throw std::runtime_error(worker.name() + " returned a model that a further step does not move");
  }
  expect_none(differences(unpickle(reference.after_a_further_step),
                          take_snapshot(receive_result(worker).learner)),
              worker.name() + " differs from training in one process after a further step:");

  const torch::optim::Optimizer& optimizer = *further.learner.optimizer;
  std::cout << worker.name() << " on " << reference.device << ": "
            << c10::demangle(typeid(optimizer).name()) << ", loss " << result.loss << ", "
            << returned.size() << " tensors identical, also after a further step\n";
}

void run(const HarnessOptions& options) {
  std::deque<WorkerProcess> workers;
  const auto start_workers = [&](int count) {
    for (auto i = static_cast<int>(workers.size()); i < count; ++i) {
      workers.emplace_back("worker " + std::to_string(i),
                           std::vector{std::to_string(i), std::to_string(options.steps),
                                       i == options.faulty_worker ? options.fault : "none"},
                           Seconds(options.timeout));
      std::cout << "started " << workers.back().name() << '\n';
    }
  };
  start_workers(options.workers);
  std::vector references{receive_reference(workers.front())};
  const int gpus = references.front().gpus;
  if (options.uses_every_gpu) start_workers(gpus);
  hide_gpus();
  if (gpus == 0) std::cout << "there is no GPU, so the workers train on the CPU\n";
  if (gpus != 0) std::cout << "the workers see " << gpus << " GPU(s), and this process none\n";

  std::vector<Data> data;
  for (std::size_t i = 0; i < workers.size(); ++i) {
    const Job job = make_job(static_cast<int>(i), options.steps);
    if (i != 0) references.push_back(receive_reference(workers[i]));
    send_job(workers[i], job);
    data.push_back(job.data);
  }
  for (std::size_t i = 0; i < workers.size(); ++i) check(workers[i], data[i], references[i]);
  for (WorkerProcess& worker : workers) worker.finish();
  std::cout << "every worker matches training in one process, bit for bit\n";
}

}  // namespace
}  // namespace sealift::programs

int main(int argc, char** argv) try {
  using namespace sealift::programs;
  register_model();
  if (is_worker(argc, argv)) {
    const std::vector<std::string> words(argv + 2, argv + argc);
    return run_worker([&](Channel channel) {
      serve(channel, std::stoi(words.at(0)), std::stoi(words.at(1)), fault_named(words.at(2)));
    });
  }
  std::cout << std::unitbuf;
  run(parse_harness_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
