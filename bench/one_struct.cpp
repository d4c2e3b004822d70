// What the compile-time benchmark compiles: a program that saves and loads one struct.
#include <sealift/sealift.hpp>
#include <string>
#include <vector>

struct Run {
  std::string name;
  int epochs = 0;
  double rate = 0;
  std::vector<float> losses;
};

int main() try {
  const Run run{"baseline", 3, 0.01, {0.9F, 0.5F, 0.4F}};
#ifdef WITH_OPTIONS
  sealift::save(run, "run.slift", {.codec = "float"});
#else
  sealift::save(run, "run.slift");
#endif
  return sealift::load<Run>("run.slift").epochs == 3 ? 0 : 1;
} catch (...) {
  return 1;
}
