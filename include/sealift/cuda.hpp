// Everything but LibTorch, with tensors in CUDA memory. Link sealift::cuda, or the CUDA runtime.
#pragma once

// IWYU pragma: begin_exports
#include <sealift/registry/archive.hpp>
#include <sealift/registry/cuda/tensor.hpp>
#include <sealift/sealift.hpp>
// IWYU pragma: end_exports
