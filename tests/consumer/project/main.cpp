// Usage: consumer OUTPUT [INPUT...]
// Saves a value to OUTPUT, checks that every file holds it, and prints the FlatBuffers version.
#include <flatbuffers/base.h>

#include <cstdio>
#include <numeric>
#include <sealift/sealift.hpp>

#include "run.hpp"

int main(int argc, char** argv) try {
  if (argc < 2) return 2;
  Run run{"baseline", {{"rate", 0.01}}, std::vector<float>(100'000)};
  std::iota(run.losses.begin(), run.losses.end(), 0.5F);
  store(run, argv[1]);
  for (int i = 1; i < argc; ++i) {
    if (sealift::load<Run>(argv[i]) != run) {
      std::fprintf(stderr, "%s holds another value\n", argv[i]);
      return 1;
    }
  }
  std::printf("FlatBuffers %d.%d.%d\n", FLATBUFFERS_VERSION_MAJOR, FLATBUFFERS_VERSION_MINOR,
              FLATBUFFERS_VERSION_REVISION);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
