#include <sealift/sealift.hpp>

#include "run.hpp"

void store(const Run& run, const char* path) {
#ifdef SEALIFT_NO_ZSTD
  sealift::save(run, path);
#else
  sealift::save(run, std::string(path) + ".zstd", {.codec = "zstd"});
  sealift::save(sealift::load<Run>(std::string(path) + ".zstd"), path);
#endif
}
