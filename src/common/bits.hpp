#pragma once

#include <torch/torch.h>

namespace sealift::programs {

/// A row of bytes for each value. It is a view if `tensor` is contiguous.
inline torch::Tensor bytes_of(const torch::Tensor& tensor) {
  return tensor.detach().contiguous().view({tensor.numel(), 1}).view(torch::kUInt8);
}

/// For tensors of one shape and dtype. Unlike ==, it tells 0 from -0 and lets a NaN equal itself.
inline std::int64_t count_different_values(const torch::Tensor& a, const torch::Tensor& b) {
  return bytes_of(a).ne(bytes_of(b)).any(1).sum().item<std::int64_t>();
}

}  // namespace sealift::programs
