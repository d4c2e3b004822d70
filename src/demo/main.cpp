// Trains a CNN in a worker process, gets it back, saves it and loads it again.

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "common/bits.hpp"
#include "common/jobs.hpp"
#include "demo/fashion_mnist.hpp"
#include "demo/options.hpp"

namespace sealift::programs {
namespace {

double megabytes(std::uintmax_t bytes) {
  return static_cast<double>(bytes) / 1e6;
}

Dataset find_data(const DemoOptions& options) {
  if (options.folder || std::filesystem::exists(options.system_folder)) {
    const std::string folder = options.folder.value_or(options.system_folder);
    Dataset dataset = read_fashion_mnist(folder);
    std::printf("Data      %zu training and %zu test images from %s\n", dataset.train.labels.size(),
                dataset.test.labels.size(), folder.c_str());
    return dataset;
  }
  Dataset dataset{generate_examples(10'000, 1), generate_examples(1'000, 2)};
  std::printf(
      "Fashion-MNIST was not found, so this run uses generated data. For the real data, name a\n"
      "folder with its IDX files, or install Debian's dataset-fashion-mnist.\n"
      "Data      %zu training and %zu test images, generated\n",
      dataset.train.labels.size(), dataset.test.labels.size());
  return dataset;
}

Job make_job(const Examples& examples, int steps) {
  constexpr double first_rate = 2e-3;
  constexpr double last_rate = 2e-4;
  Job job{
      make_learner({}, 0),
      to_tensors(examples),
      {.steps = steps, .batch_size = 128, .decay = std::pow(last_rate / first_rate, 1.0 / steps)}};
  job.learner.optimizer =
      std::make_unique<torch::optim::AdamW>(job.learner.model->parameters(), first_rate);
  return job;
}

Learner train_in_worker(const Job& job, Seconds timeout) {
  WorkerProcess worker("the worker", {}, timeout);
  worker.wait_until_started();

  const Stopwatch sending;
  const std::size_t sent = send_job(worker, job);
  std::printf("Sent      model, optimizer and data to %s: %.1f MB in %.1f ms\n",
              worker.name().c_str(), megabytes(sent), sending.milliseconds());
  std::printf("Training  %d steps of %d images...\n", job.plan.steps, job.plan.batch_size);
  worker.wait_for_reply();

  const Stopwatch receiving;
  Result result = receive_result(worker);
  const double receiving_ms = receiving.milliseconds();
  std::printf("Trained   in %.1f s, to a loss of %.3f\n", result.training_seconds, result.loss);
  std::printf("Received  model and optimizer in %.1f ms\n", receiving_ms);
  worker.finish();
  return std::move(result.learner);
}

torch::Tensor predict(torch::nn::Module& model, const torch::Tensor& images) {
  const torch::NoGradGuard no_gradients;
  std::vector<torch::Tensor> scores;
  for (const torch::Tensor& batch : images.split(250)) scores.push_back(forward(model, batch));
  return torch::cat(scores);
}

double percent_correct(const torch::Tensor& scores, const torch::Tensor& labels) {
  return 100 * scores.argmax(1).eq(labels).to(torch::kFloat64).mean().item<double>();
}

std::shared_ptr<torch::nn::Module> save_and_load(const std::shared_ptr<torch::nn::Module>& model,
                                                 const std::string& path) {
  const Stopwatch saving;
  sealift::save(model, path);
  std::printf("Saved     %s: %.1f MB in %.1f ms\n", path.c_str(),
              megabytes(std::filesystem::file_size(path)), saving.milliseconds());

  const Stopwatch loading;
  auto loaded = sealift::load<std::shared_ptr<torch::nn::Module>>(path);
  std::printf("Loaded    with no prebuilt model in %.1f ms\n", loading.milliseconds());
  return loaded;
}

void run(const DemoOptions& options) {
  const Dataset dataset = find_data(options);
  const Data test = to_tensors(dataset.test);
  const Job job = make_job(dataset.train, options.steps);
  const Learner trained = train_in_worker(job, Seconds(options.timeout));

  trained.model->eval();
  const torch::Tensor scores = predict(*trained.model, test.images);
  std::printf("Accuracy  %.1f%% on the test images\n", percent_correct(scores, test.labels));

  // There is no eval() for the loaded model: its mode comes from the file too.
  const auto loaded = save_and_load(trained.model, options.output);
  const std::int64_t changed = count_different_values(scores, predict(*loaded, test.images));
  if (changed != 0) {
    throw std::runtime_error(
        c10::str("the loaded model differs in ", changed, " of ", scores.numel(), " outputs"));
  }
  std::printf("Outputs   all %lld are identical, bit for bit\n",
              static_cast<long long>(scores.numel()));
}

void serve(Channel channel) {
  while (std::optional<Job> job = receive_job(channel)) {
    send_result(channel, run_job(std::move(*job)));
  }
}

}  // namespace
}  // namespace sealift::programs

int main(int argc, char** argv) try {
  using namespace sealift::programs;
  register_model();
  if (is_worker(argc, argv)) return run_worker(serve);
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  run(parse_demo_options(argc, argv));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
