// libFuzzer's entry points. It leaves arguments that start with "--" to us: --target=NAME picks a
// target, and --seeds=FOLDER writes that target's first inputs there.
#include <fstream>
#include <fuzz/target.hpp>
#include <span>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace {
const fuzz::Target* chosen = nullptr;
}

void fuzz::mutate_bytes(std::string& bytes, std::size_t room) {
  const std::size_t size = bytes.size();
  bytes.resize(room);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, room));
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace fuzz;
  std::string folder;
  for (const std::string argument : std::span(*arguments, static_cast<std::size_t>(*count))) {
    if (argument.starts_with("--seeds=")) folder = argument.substr(argument.find('=') + 1);
    for (const Target* target :
         {&codecs_target, &graph_target, &manifest_target, &safetensors_target}) {
      if (argument == "--target=" + std::string(target->name)) chosen = target;
    }
  }
  require(chosen != nullptr, "--target= names codecs, graph, manifest or safetensors");
  if (folder.empty()) return 0;
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream file(folder + "/seed-" + std::to_string(number++), std::ios::binary);
    require(!(file << seed).flush().fail(), "the seeds' folder is writable");
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  if (!chosen->mutate) return LLVMFuzzerMutate(data, size, room);
  std::string input(reinterpret_cast<const char*>(data), size);
  chosen->mutate(input, seed);
  return input.copy(reinterpret_cast<char*>(data), room);
}
