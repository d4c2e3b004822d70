#include "demo/options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "common/process.hpp"

namespace sealift::programs {

DemoOptions parse_demo_options(int argc, const char* const* argv) {
  DemoOptions options;
  options.output = own_executable().replace_filename("fashion_cnn.slift").string();
  CLI::App app("Trains a CNN on Fashion-MNIST in a worker process, then saves and reloads it.");
  app.add_option("folder", options.folder, "Holds the four IDX files, gzipped or not");
  app.option_defaults()->always_capture_default();
  app.add_option("--system-folder", options.system_folder,
                 "Used when no folder is given; if it is absent too, the data is generated");
  app.add_option("--output", options.output, "Where to save the trained model");
  app.add_option("--steps", options.steps, "Training steps")->check(CLI::Range(1, 1'000'000));
  app.add_option("--timeout", options.timeout, "Seconds that each wait for the worker may take")
      ->check(CLI::Range(0.001, 86'400.0));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}

}  // namespace sealift::programs
