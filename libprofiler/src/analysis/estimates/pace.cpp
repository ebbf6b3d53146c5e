#include "analysis/estimates/pace.hpp"

#include "analysis/timing/overlap.hpp"
#include "analysis/timing/step_time.hpp"
#include "profile/runs.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

/// What PEFT's 32-bit adapter reads and writes in one pass, for each of a token's inputs and
/// outputs: it widens, multiplies, scales, adds and narrows. It doubles a layer's calls.
constexpr double adapter_traffic_bytes = 22;
constexpr double adapters_calls = 2;
/// To unpack a 4-bit weight before each product, which takes as many calls again.
constexpr double unpacking_traffic_bytes = 2.5;
constexpr double unpacking_calls = 1.5;
/// An 8-bit optimiser reads and writes both of its moments.
constexpr double narrow_state_traffic_bytes = 4;

/// Of sharding's transfers: the embeddings', the head's and one layer's.
constexpr double unhidden_share = 0.2;

/// A part of a step on the two clocks. Transfers run beside both.
struct Clocks {
  double gpu_ms = 0;
  double host_ms = 0;
  double link_ms = 0;

  double ms() const { return std::max({gpu_ms, host_ms, link_ms}); }
  void scale(double gpu, double host) {
    gpu_ms *= gpu;
    host_ms *= host;
  }
};

class Pace {
 public:
  Pace(const TrainingStep& timed, const EstimatedStep& before, const CardCurves& curves)
      : before_(before), t_(before.facts), curves_(curves), tokens_(timed.tokens) {
    for (const StepPart& part : timed.parts) {
      const Timing time = part.time.value_or(Timing{});
      const Clocks clocks{time.gpu_ms.value_or(0), time.host_ms.value_or(0)};
      if (part.name == forward_part) {
        forward_ = clocks;
      } else if (part.name == backward_part) {
        backward_ = clocks;
        passes_ = std::max(1.0, 1.0 * part.calls / timed.timed_steps);
      } else if (part.name == optimizer_part) {
        update_ms_ = time.median_ms;
      } else {
        (part.name == decode_phase ? generating_ms_ : other_ms_) += time.median_ms;
      }
    }
  }

  double ms() const {
    return forward_.ms() + backward_.ms() + update_ms_ + generating_ms_ + other_ms_;
  }

  void change_to(const EstimatedStep& after) {
    change_model(after);
    change_passes(after);
    change_update(after);
    change_ranks(after);
  }

 private:
  double pass_ms(double bytes) const {
    return curves_.by_kind.at("elementwise.vectorised").ms(bytes, 0);
  }

  double product_ms(double parameters, bool is_wide) const {
    return curves_.by_kind.at(is_wide ? "product.fp32" : "product.half")
        .ms(0, 2 * tokens_ * parameters);
  }
  double product_ms(double parameters) const {
    return product_ms(parameters, t_.linear_bytes > 0 && before_.width() > 2 && !t_.autocast);
  }

  /// To both passes, and to what checkpointing computes again.
  void add_to_layers(double gpu_ms, double calls) {
    forward_.gpu_ms += gpu_ms;
    backward_.gpu_ms += (t_.checkpointing ? 2 : 1) * gpu_ms;
    forward_.scale(1, calls);
    backward_.scale(1, calls);
  }

  void change_model(const EstimatedStep& after) {
    if (before_.reference_bytes > 0 && after.reference_bytes == 0) forward_.scale(0.5, 0.5);
    if (before_.trains_all() && !after.trains_all()) {
      // Frozen weights need no gradients.
      backward_.gpu_ms =
          std::max(backward_.gpu_ms / 2,
                   backward_.gpu_ms - product_ms(t_.linear_parameters + t_.head_parameters));
      add_to_layers(pass_ms(adapter_traffic_bytes * tokens_ * t_.linear_features), adapters_calls);
      generating_ms_ *= adapters_calls;
    }
    if (after.made.is_quantised) {
      unpacking_ms_ = pass_ms(unpacking_traffic_bytes * t_.linear_parameters);
      // Its products are in 16 bits, whatever they were.
      const double saved_ms =
          product_ms(t_.linear_parameters) - product_ms(t_.linear_parameters, false);
      add_to_layers(passes_ * unpacking_ms_ - saved_ms, unpacking_calls);
      generating_ms_ *= unpacking_calls;
    }
    generating_ms_ *= after.made.generating;
    forward_.scale(after.made.tokens, 1);
    backward_.scale(after.made.tokens, 1);
  }

  void change_passes(const EstimatedStep& after) {
    const double head_ms = product_ms(t_.head_parameters);
    const double loss_ms = passes_ * pass_ms(before_.most(Role::logits));
    if (after.facts.checkpointing && !t_.checkpointing) {
      backward_.gpu_ms += std::max(forward_.gpu_ms / 2, forward_.gpu_ms - head_ms - loss_ms);
      backward_.host_ms += forward_.host_ms;
    }
    // Liger's kernel makes the gradients as it goes, where a loop's own slices are computed again.
    if (after.made.chunks_loss && t_.trainer == "none") backward_.gpu_ms += head_ms + loss_ms;
    const double parts = after.made.batch_parts;
    for (Clocks* pass : {&forward_, &backward_}) {
      pass->scale(1, parts);
      pass->gpu_ms += (parts - 1) * passes_ * unpacking_ms_;
    }
    // Each further pass reads two gradients, and writes their sum.
    backward_.gpu_ms += (parts - 1) * passes_ * pass_ms(3.0 * after.trainable_bytes);
    passes_ *= parts;
  }

  void change_update(const EstimatedStep& after) {
    const double share =
        1.0 * after.trainable_bytes / std::max<std::int64_t>(1, before_.trainable_bytes);
    update_ms_ *= share;
    // In one kernel: it reads the weights, their gradients and the state, and writes two of them.
    const double state_bytes = after.made.narrows_optimizer
                                   ? narrow_state_traffic_bytes * after.facts.trainable_parameters
                                   : 4.0 * after.trainable_bytes;
    if (after.made.narrows_optimizer || after.made.fuses_optimizer)
      update_ms_ = pass_ms(3.0 * after.trainable_bytes + state_bytes);
  }

  void change_ranks(const EstimatedStep& after) {
    const Training& now = after.facts;
    const std::int64_t ranks = after.made.shards.value_or(now.ranks);
    // Trainer and DeepSpeed send 16 bits under mixed precision.
    const bool is_narrowed = t_.zero || (t_.autocast && t_.trainer != "none");
    const double width = is_narrowed || t_.linear_bytes == 0 ? 2 : before_.width();
    const double bytes = width * (t_.linear_parameters + t_.head_parameters);
    if (after.made.shards || now.sharded) {
      // Gathering the weights is half of an all-reduce, and so is scattering their gradients.
      forward_.link_ms = passes_ * all_reduce_ms(bytes / 2, ranks, curves_);
      backward_.link_ms = forward_.link_ms * (after.trains_all() ? 2 : 1);
      if (!t_.sharded) {
        // What is gathered or scattered is also copied, and the first layer's is not hidden.
        const double added_ms = passes_ * pass_ms(2 * bytes) + forward_.link_ms * unhidden_share;
        forward_.gpu_ms += added_ms;
        backward_.gpu_ms += added_ms * (after.trains_all() ? 2 : 1);
      }
      update_ms_ /= 1.0 * ranks / (t_.zero && t_.zero->stage > 0 ? t_.ranks : before_.shards());
    }
    const Zero was = t_.zero.value_or(Zero{});
    const Zero zero = now.zero.value_or(Zero{});
    if (zero.offloads_optimizer && !was.offloads_optimizer) {
      const double parameters = now.trainable_parameters * after.shards();
      // The gradients leave in 32 bits after each pass, and the weights come back in 16.
      update_ms_ = host_update_ms(parameters, true) +
                   host_copy_ms((4 * passes_ + 2) * parameters / ranks, curves_.gpu, true);
    }
    if (zero.offloads_parameters && !was.offloads_parameters) {
      for (Clocks* pass : {&forward_, &backward_})
        pass->link_ms += passes_ * host_copy_ms(bytes / ranks, curves_.gpu, true);
    }
    // More ranks take more of the data at each step.
    for (Clocks* pass : {&forward_, &backward_}) *pass = {pass->ms() * t_.ranks / ranks};
    for (double* part : {&update_ms_, &generating_ms_, &other_ms_}) *part *= 1.0 * t_.ranks / ranks;
  }

  const EstimatedStep& before_;
  const Training& t_;
  const CardCurves& curves_;
  double tokens_;
  /// The micro-batches of a step.
  double passes_ = 1;
  Clocks forward_;
  Clocks backward_;
  double update_ms_ = 0;
  double generating_ms_ = 0;
  double other_ms_ = 0;
  /// Of 4-bit weights, in each pass.
  double unpacking_ms_ = 0;
};

}  // namespace

std::optional<double> step_ratio(const Run& run, const EstimatedStep& before,
                                 const EstimatedStep& after) {
  const Gpu* gpu = look_up_gpu(run.device.gpu.value_or(""));
  if (!run.step || !run.step->time || gpu == nullptr) return std::nullopt;
  const CardCurves curves = curves_of(*gpu);
  Pace pace(*run.step, before, curves);
  const double ms = pace.ms();
  pace.change_to(after);
  return ms > 0 ? std::optional(pace.ms() / ms) : std::nullopt;
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
