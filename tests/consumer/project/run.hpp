#pragma once

#include <map>
#include <string>
#include <vector>

struct Run {
  std::string name;
  std::map<std::string, double> settings;
  std::vector<float> losses;

  bool operator==(const Run&) const = default;
};

void store(const Run& run, const char* path);
