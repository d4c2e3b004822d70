// Everything but tensors: <sealift/torch.hpp> adds LibTorch's, and <sealift/registry/archive.hpp>
// those for programs without it.
#pragma once

// IWYU pragma: begin_exports
#include <sealift/error.hpp>
#include <sealift/message.hpp>
#include <sealift/registry/aggregate.hpp>
#include <sealift/registry/bundle.hpp>
#include <sealift/registry/fields.hpp>
#include <sealift/registry/read.hpp>
#include <sealift/registry/restore.hpp>
#include <sealift/registry/std/alternatives.hpp>
#include <sealift/registry/std/associative.hpp>
#include <sealift/registry/std/pointers.hpp>
#include <sealift/registry/std/scalars.hpp>
#include <sealift/registry/std/sequences.hpp>
#include <sealift/registry/std/tuples.hpp>
#include <sealift/registry/write.hpp>
#include <sealift/version.hpp>
// IWYU pragma: end_exports
