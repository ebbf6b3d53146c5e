#include "recording/phase_book.hpp"

#include <algorithm>

#include "profile/runs.hpp"

namespace memprof {

Ledger::Watch PhaseBook::begin(NameId phase, std::int64_t tokens, Ledger& ledger) {
  if (phase >= totals_.size()) totals_.resize(phase + 1);
  Totals& totals = totals_[phase];
  if (totals.repetitions++ == 0) order_.push_back(phase);
  totals.tokens += tokens;
  const Ledger::Watch watch = ledger.begin_watch();
  open_[watch] = phase;
  return watch;
}

void PhaseBook::end(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer, Ledger& ledger) {
  const auto open = open_.extract(watch);
  if (open.empty()) return;
  Totals& totals = totals_[open.mapped()];
  if (ledger.watched_peak(watch) > totals.peak_bytes) {
    totals.peak_bytes = ledger.watched_peak(watch);
    totals.peak_sequence = ledger.sequence();
  }
  ledger.end_watch(watch);
  if (timer && unfinished_.size() < most_unfinished) {
    unfinished_.emplace_back(open.mapped(), std::move(timer));
    collect_times();
  }
}

void PhaseBook::raise(std::int64_t bytes) {
  for (const NameId phase : order_) totals_[phase].peak_bytes += bytes;
}

void PhaseBook::withdraw(const Ledger::Block& block) {
  for (const NameId phase : order_) {
    Totals& totals = totals_[phase];
    if (block.sequence <= totals.peak_sequence)
      totals.peak_bytes = std::max<std::int64_t>(0, totals.peak_bytes - block.bytes);
  }
}

void PhaseBook::collect_times() {
  for (; !unfinished_.empty() && unfinished_.front().second->done(); unfinished_.pop_front()) {
    const auto& [phase, timer] = unfinished_.front();
    if (const auto ms = timer->elapsed_ms()) totals_[phase].times_ms.add(*ms);
  }
}

std::vector<PhaseResult> PhaseBook::results(const Ledger& ledger, const Names& names) const {
  std::vector<PhaseResult> results;
  for (const NameId phase : order_) {
    const Totals& totals = totals_[phase];
    std::int64_t peak_bytes = totals.peak_bytes;
    for (const auto& [watch, open] : open_) {
      if (open == phase) peak_bytes = std::max(peak_bytes, ledger.watched_peak(watch));
    }
    results.push_back({.name = names(phase),
                       .tokens = totals.tokens,
                       .peak_bytes = peak_bytes,
                       .repetitions = totals.repetitions,
                       .allocations = totals.allocations});
    if (const std::vector<double>& samples = totals.times_ms.samples(); !samples.empty()) {
      results.back().time = {.median_ms = median(samples), .samples_ms = samples};
    }
  }
  return results;
}

}  // namespace memprof
