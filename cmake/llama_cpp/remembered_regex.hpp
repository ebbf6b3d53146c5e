// Included ahead of llama-model-loader.cpp, which compiles each override's regular expression again
// for each tensor. That is half of the time that --fit takes.
#pragma once

#include <regex>
#include <string>
#include <unordered_map>

inline const std::regex& remembered_regex(const std::string& text) {
  static std::unordered_map<std::string, std::regex> compiled;
  return compiled.try_emplace(text, text).first->second;
}

// Its line is `std::regex pattern(overrides->pattern);`.
#define pattern(text) const& pattern = remembered_regex(text)
