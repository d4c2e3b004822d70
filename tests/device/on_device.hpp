#pragma once

#include <sealift/cuda.hpp>

#include "support/support.hpp"

using sealift::cuda::Tensor;
using Tensors = std::vector<Tensor>;

inline Tensor on_device(const sealift::HostTensor& vector, int device = 0) {
  const std::string_view bytes = contents(vector);
  const auto block = sealift::core::allocate_on_cuda(device, bytes.size());
  EXPECT_EQ(cudaMemcpy(block.data, bytes.data(), bytes.size(), cudaMemcpyDefault), cudaSuccess);
  return {"uint8", 1, vector.shape, {1}, {block.owner, block.data}, 0, device};
}

/// Of a contiguous vector of bytes.
inline std::string contents(const Tensor& vector) {
  std::string bytes(static_cast<std::size_t>(vector.shape.at(0)), 0);
  if (vector.device == Tensor::host)
    return {reinterpret_cast<const char*>(vector.data()), bytes.size()};
  EXPECT_EQ(cudaMemcpy(bytes.data(), vector.data(), bytes.size(), cudaMemcpyDefault), cudaSuccess);
  return bytes;
}
