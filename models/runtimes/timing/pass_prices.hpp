// What the parts of a serving engine's step cost one GPU.
#pragma once

#include "models/runtimes/timing/launches.hpp"
#include "models/traffic/price_grid.hpp"

namespace memprof {

class PassPrices {
 public:
  /// `workload` must outlive it.
  PassPrices(const ModelSpec& share, const Workload& workload, const Gpu& gpu);
  PassPrices(const PassPrices&) = delete;
  PassPrices& operator=(const PassPrices&) = delete;

  /// The host's work to launch a step that no graph holds, as Step's.
  double host_calls() const { return host_calls_; }
  double rows_ms(double rows) { return rows_.at(rows); }
  double experts_ms(double rows) { return experts_.at(rows); }
  double logits_ms(double sequences) { return logits_.at(sequences); }
  /// `keys` is the mean number that a token follows.
  double decode_attention_ms(double sequences, double keys) { return decode_.at(sequences, keys); }
  double prompt_attention_ms(double tokens, double keys) { return prompt_.at(tokens, keys); }

 private:
  struct Parts {
    double rows, attention, experts, logits, host_calls;
  };
  Parts price(double sequences, double tokens, double past, double logits = 0) const;
  double price_prompts(double tokens, double keys) const;

  /// With one layer of each kind.
  ModelSpec share_;
  const Workload& workload_;
  CardCurves curves_;
  std::vector<std::int64_t> layer_counts_;
  double host_calls_ = 0;
  traffic::PriceGrid rows_{[this](double rows, double) { return price(rows, 1, 1).rows; }};
  traffic::PriceGrid experts_{[this](double rows, double) { return price(rows, 1, 1).experts; }};
  traffic::PriceGrid logits_{[this](double rows, double) { return price(rows, 1, 1, 1).logits; }};
  traffic::PriceGrid decode_{
      [this](double rows, double keys) { return price(rows, 1, keys).attention; }};
  traffic::PriceGrid prompt_{
      [this](double rows, double keys) { return price_prompts(rows, keys); }};
};

}  // namespace memprof
