// The harness's worker. It misbehaves on request, to show that the parent notices.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "common/bits.hpp"
#include "common/jobs.hpp"
#include "harness/options.hpp"
#include "harness/reference.hpp"
#include "harness/snapshot.hpp"

namespace sealift::programs {

[[noreturn]] inline void hang() {
  for (;;) ::pause();
}

inline void send_half(Channel channel, const Result& result) {
  const Bytes bytes = sealift::to_bytes(result);
  if (::write(channel.out, bytes.data(), bytes.size() / 2) < 0) {
    throw std::runtime_error("cannot write half of a result");
  }
}

/// Changes the learner before it is serialized, so its message is sound and only a comparison can
/// tell.
inline void tamper(Learner& learner, Fault fault) {
  const auto flip_bit = [](const torch::Tensor& tensor) { bytes_of(tensor)[0][0].bitwise_xor_(1); };
  const torch::Tensor bias = learner.model->named_parameters()["output.bias"];
  if (fault == Fault::flip_parameter) flip_bit(bias);
  if (fault == Fault::flip_buffer) flip_bit(learner.model->named_buffers()["norm1.running_mean"]);
  if (fault == Fault::flip_optimizer) {
    flip_bit(optimizer_state(*learner.optimizer, bias).begin()->second);
  }
  if (fault == Fault::advance_rng) torch::rand({1}, learner.rng);
  if (fault == Fault::eval_mode) learner.model->eval();
  if (fault == Fault::detach_optimizer) {
    auto& state = learner.optimizer->state();
    for (auto& group : learner.optimizer->param_groups()) {
      for (torch::Tensor& parameter : group.params()) {
        auto own_state = std::move(state.at(parameter.unsafeGetTensorImpl()));
        state.erase(parameter.unsafeGetTensorImpl());
        parameter = parameter.detach().clone().requires_grad_();
        state[parameter.unsafeGetTensorImpl()] = std::move(own_state);
      }
    }
  }
}

/// The GPUs are dealt to the workers in turn.
inline torch::Device device_of_worker(int index) {
  const auto gpus = static_cast<int>(torch::cuda::device_count());
  if (gpus == 0) return torch::kCPU;
  return {torch::kCUDA, static_cast<c10::DeviceIndex>(index % gpus)};
}

inline void serve(Channel channel, int index, int steps, Fault fault) {
  const torch::Device device = device_of_worker(index);
  const c10::DeviceGuard bound(device);
  at::globalContext().setDeterministicCuDNN(true);
  sealift::serialize(make_reference(make_job(index, steps), device), Descriptor{channel.out});
  if (fault == Fault::hang_early) hang();
  if (fault == Fault::throw_early) throw std::runtime_error("this worker refuses to start");
  while (std::optional<Job> job = receive_job(channel, device)) {
    Result result = run_job(std::move(*job));
    tamper(result.learner, fault);
    if (fault == Fault::print) {
      std::cout << "stray output from " << std::filesystem::current_path() << '\n' << std::flush;
    }
    if (fault == Fault::die_mid_message || fault == Fault::hang_mid_message) {
      send_half(channel, result);
    }
    if (fault == Fault::die || fault == Fault::die_mid_message) std::raise(SIGKILL);
    if (fault == Fault::hang || fault == Fault::hang_mid_message) hang();
    if (fault == Fault::exit) std::_Exit(3);
    if (fault == Fault::throw_late) throw std::runtime_error("this worker refuses to reply");
    send_result(channel, result);
  }
  if (fault == Fault::hang_at_exit) hang();
}

}  // namespace sealift::programs
