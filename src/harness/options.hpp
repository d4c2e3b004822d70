#pragma once

#include <cstdint>
#include <string>

namespace sealift::programs {

/// A way for a worker to misbehave. --help says what each does.
enum class Fault : std::uint8_t {
  none,
  print,
  die,
  die_mid_message,
  exit,
  throw_early,
  throw_late,
  hang,
  hang_early,
  hang_mid_message,
  hang_at_exit,
  flip_parameter,
  flip_buffer,
  flip_optimizer,
  advance_rng,
  detach_optimizer,
  eval_mode,
};

struct HarnessOptions {
  int workers = 5;
  bool uses_every_gpu = true;  ///< By starting more workers than that, if need be.
  int steps = 10;
  double timeout = 60;
  std::string fault = "none";
  int faulty_worker = 0;
};

/// Exits after --help, or with a message after a mistake.
HarnessOptions parse_harness_options(int argc, const char* const* argv);

Fault fault_named(const std::string& name);

}  // namespace sealift::programs
