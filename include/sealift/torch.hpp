// Everything, with LibTorch's tensors, modules, optimizers, schedulers and generators.
#pragma once

// IWYU pragma: begin_exports
#include <sealift/registry/archive.hpp>
#include <sealift/registry/torch/generator.hpp>
#include <sealift/registry/torch/module_restorer.hpp>
#include <sealift/registry/torch/module_writer.hpp>
#include <sealift/registry/torch/optimizer_restorer.hpp>
#include <sealift/registry/torch/scheduler.hpp>
#include <sealift/sealift.hpp>
#ifndef SEALIFT_EXTERN_LAYERS
#include <sealift/registry/torch/layers.hpp>
#endif
// IWYU pragma: end_exports
