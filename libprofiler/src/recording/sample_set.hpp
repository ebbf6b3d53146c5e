// A bounded sample of a long series.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace memprof {

/// Keeps every value until it is full, and from then on a uniform sample of all of them.
class SampleSet {  // NOLINT(bugprone-random-generator-seed): any sequence will do
 public:
  static constexpr std::size_t most_samples = 256;

  void add(double value) {
    ++seen_;
    if (samples_.size() < most_samples) {
      samples_.push_back(value);
    } else if (const std::uint64_t place = random_() % seen_; place < most_samples) {
      samples_[place] = value;
    }
  }
  const std::vector<double>& samples() const { return samples_; }

 private:
  std::vector<double> samples_;
  std::uint64_t seen_ = 0;
  std::minstd_rand random_;
};

}  // namespace memprof
