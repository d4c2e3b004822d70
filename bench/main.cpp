// Runs every row in random order, then prints each median beside sealift's. With --scaling, shows
// instead how time and memory grow.
#include <cstdio>
#include <map>
#include <vector>

#include "measure.hpp"

namespace {

class RatioReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& context) override {
    PrintBasicContext(&GetOutputStream(), context);
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const std::string& name = run.run_name.function_name;
      const std::size_t slash = name.rfind('/');
      if (run.run_type == Run::RT_Aggregate) continue;
      times_[name.substr(0, slash)][name.substr(slash + 1)].push_back(run.GetAdjustedRealTime());
    }
  }

  void Finalize() override {
    std::printf("\n| Work | By | Median, ms | Least | Most | Times sealift's |\n");
    std::printf("|---|---|---|---|---|---|\n");
    for (auto& [work, rows] : times_) {
      for (auto& [who, times] : rows) std::ranges::sort(times);
      for (const auto& [who, times] : rows) {
        std::printf("| %s | %s | %.4g | %.4g | %.4g | ", work.c_str(), who.c_str(), median(times),
                    times.front(), times.back());
        if (rows.contains("sealift"))
          std::printf("%.2f ", median(times) / median(rows.at("sealift")));
        std::printf("|\n");
      }
    }
  }

 private:
  static double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

  std::map<std::string, std::map<std::string, std::vector<double>>> times_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 2 && std::string_view(argv[1]) == "--scaling") {
    report_scaling();
    return 0;
  }
  std::vector<std::string> words{argv[0], "--benchmark_repetitions=7", "--benchmark_min_time=0.05s",
                                 "--benchmark_enable_random_interleaving=true"};
  words.insert(words.end(), argv + 1, argv + argc);
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 1;

  add_record_rows();
  add_tensor_rows();
  add_compile_rows();
  RatioReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
