#include "harness/options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace sealift::programs {
namespace {

struct NamedFault {
  Fault fault;
  const char* name;
  const char* effect;
};

constexpr NamedFault faults[] = {
    {Fault::none, "none", "behaves"},
    {Fault::print, "print", "writes to its standard output, which must do no harm"},
    {Fault::die, "die", "is killed instead of replying"},
    {Fault::die_mid_message, "die-mid-message", "is killed halfway through its reply"},
    {Fault::exit, "exit", "exits with status 3 instead of replying"},
    {Fault::throw_early, "throw-early", "throws instead of reading its job"},
    {Fault::throw_late, "throw", "throws instead of replying"},
    {Fault::hang, "hang", "never replies"},
    {Fault::hang_early, "hang-early", "never reads its job"},
    {Fault::hang_mid_message, "hang-mid-message", "stops halfway through its reply"},
    {Fault::hang_at_exit, "hang-at-exit", "replies, but never exits"},
    {Fault::flip_parameter, "flip-parameter", "flips one bit of a parameter"},
    {Fault::flip_buffer, "flip-buffer", "flips one bit of a buffer"},
    {Fault::flip_optimizer, "flip-optimizer", "flips one bit of the optimizer's state"},
    {Fault::advance_rng, "advance-rng", "draws one number too many"},
    {Fault::detach_optimizer, "detach-optimizer", "points the optimizer at copies of the weights"},
    {Fault::eval_mode, "eval-mode", "leaves the model in eval mode"},
};

}  // namespace

HarnessOptions parse_harness_options(int argc, const char* const* argv) {
  std::vector<std::string> names;
  std::string footer = "What the faulty worker does:";
  for (const NamedFault& entry : faults) {
    names.emplace_back(entry.name);
    footer += "\n" + names.back() + ": " + entry.effect;
  }

  HarnessOptions options;
  CLI::App app(
      "Trains models in worker processes, on GPUs if there are any, and checks them bit for bit "
      "against unbroken runs.");
  app.footer(footer);
  app.option_defaults()->always_capture_default();
  app.add_option("--workers", options.workers,
                 "Worker processes; by default one for each of five optimizers, or for each GPU if "
                 "that is more")
      ->check(CLI::Range(1, 64));
  app.add_option("--steps", options.steps, "Training steps in each worker")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--timeout", options.timeout, "Seconds that each wait for a worker may take")
      ->check(CLI::Range(0.001, 86'400.0));
  app.add_option("--fault", options.fault, "Makes one worker misbehave; see below")
      ->check(CLI::IsMember(names).description(""));
  app.add_option("--faulty-worker", options.faulty_worker, "Which one, counted from 0");
  try {
    app.parse(argc, argv);
    options.uses_every_gpu = app.count("--workers") == 0;
    if (options.faulty_worker < 0 || options.faulty_worker >= options.workers) {
      throw CLI::ValidationError("--faulty-worker",
                                 "must be from 0 to " + std::to_string(options.workers - 1));
    }
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}

Fault fault_named(const std::string& name) {
  for (const NamedFault& entry : faults) {
    if (name == entry.name) return entry.fault;
  }
  throw std::invalid_argument("there is no fault named '" + name + "'");
}

}  // namespace sealift::programs
