// Adds up what operators cost on one card.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "analysis/timing/operators.hpp"
#include "hardware/curves.hpp"

namespace memprof {

class GpuClock {
 public:
  /// `curves` must outlive it.
  explicit GpuClock(const CardCurves& curves) : curves_(&curves) {}

  const Gpu& gpu() const { return curves_->gpu; }

  /// `times` calls, each of which spreads its work over `launches` kernels.
  void add(std::string_view name, const ops::Operator& op, double times = 1, double launches = 1);
  void add(const GpuClock& other, double times);
  void add_unpriced(double launches) { unpriced_ += launches; }
  /// `wait_ms` of them is hidden by no kernel.
  void add_transfers(double total_ms, double wait_ms) {
    transfer_ms_ += total_ms;
    wait_ms_ += wait_ms;
  }
  /// Work of the host's that launches nothing.
  void add_host_calls(double calls) { host_calls_ += calls; }

  double ms() const { return ms_; }
  double host_calls() const { return host_calls_; }

  PhaseOperators summary() const;

 private:
  struct Total {
    double launches = 0;
    double ms = 0;
  };

  void add_math_attention(std::string_view name, const ops::Attention& op, double times);
  Total& total_of(std::string_view name);

  const CardCurves* curves_;
  std::map<std::string, Total, std::less<>> by_name_;
  double ms_ = 0;
  double floor_ms_ = 0;
  double host_calls_ = 0;
  double unpriced_ = 0;
  double transfer_ms_ = 0;
  double wait_ms_ = 0;
};

}  // namespace memprof
