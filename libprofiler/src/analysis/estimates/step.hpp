// A program's step as its roles show it, and what changes to it would save.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "memprof/profile.hpp"
#include "profile/roles.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {

/// A step, as the instants that could be its peak. A change edits them all, so a saving
/// ends where another instant takes over.
struct EstimatedStep {
  Training facts;
  std::int64_t trainable_bytes = 0;
  /// Of a frozen copy of the model.
  std::int64_t reference_bytes = 0;
  std::vector<RoleSplit> points;
  /// What changes have moved to the host, on this rank.
  double offloaded_bytes = 0;
  /// What changes have done that the facts do not show, and that bears on its time.
  struct {
    bool is_quantised = false;
    bool chunks_loss = false;
    bool fuses_optimizer = false;
    bool narrows_optimizer = false;
    /// Into which each micro-batch is now cut.
    double batch_parts = 1;
    /// Over which FSDP now shards it.
    std::optional<std::int64_t> shards;
    /// Factors of its tokens, and of the calls that generate them.
    double tokens = 1;
    double generating = 1;
  } made;

  std::int64_t most(Role role) const {
    return std::ranges::max(points, {}, [&](const RoleSplit& p) { return p[role]; })[role];
  }
  std::int64_t peak() const { return std::ranges::max(points, {}, &RoleSplit::total).total(); }
  bool has_adam() const { return facts.optimizer.find("Adam") != std::string::npos; }
  bool is_8bit() const { return facts.optimizer.find("8bit") != std::string::npos; }
  /// Of the model that learns: a frozen one may stand beside it.
  bool trains_all() const {
    return 2 * facts.trainable_parameters * shards() >= facts.linear_parameters;
  }
  std::int64_t shards() const { return facts.sharded ? std::max<std::int64_t>(1, facts.ranks) : 1; }
  /// The bytes of a weight, and so of a hidden state.
  double width() const { return 1.0 * facts.linear_bytes / facts.linear_parameters; }
  bool is_generating(const RoleSplit& point) const {
    return facts.rollouts && point[Role::kv_cache] > 0;
  }
  bool is_in_a_layer(const RoleSplit& point) const {
    return point[Role::saved_activations] > 0 && 2 * point[Role::logits] <= most(Role::logits);
  }

  void scale(std::initializer_list<Role> roles, double factor) {
    for (RoleSplit& point : points) {
      for (const Role role : roles) point[role] = std::llround(factor * point[role]);
    }
  }
  /// So that its most is `bytes`.
  void resize(Role role, double bytes) {
    if (most(role) > 0) scale({role}, bytes / most(role));
  }
  void add(Role role, double bytes) {
    for (RoleSplit& point : points) point[role] += std::llround(bytes);
  }
  /// Each layer saves so many more 16-bit tensors as large as the hidden states.
  void save_more(double tensors) {
    if (facts.checkpointing) return;
    const double bytes = tensors * facts.layers * facts.hidden_bytes * 2 / width();
    resize(Role::saved_activations, most(Role::saved_activations) + bytes);
  }
  /// Under autocast, 32-bit adapters each copy their input. Without that, q, k and v share one, as
  /// do gate and up, and attention has saved that of o already.
  void share_adapters_inputs() {
    if (facts.autocast && !trains_all()) save_more(width() > 2 ? -1 : -4);
  }
};

struct EstimatedChange {
  std::string action;
  /// With Trainer, and in a loop of the program's own. Empty where that takes another library.
  std::string setting;
  std::string own_loop;
  /// False if it does not apply.
  std::function<bool(EstimatedStep&)> apply;
  bool lossy = false;
  /// Set where `setting` is not Trainer's but that library's, whatever the loop.
  std::string library;
  /// Several times slower, and so as much a last resort as a lossy one.
  bool is_slow = false;
  bool takes_more_cards = false;
};

/// What would make the run fit, with a margin. 0 unless it was rerun on a card with no limit.
std::int64_t bytes_to_save(const Run& run);

/// Each change alone, after the set of them that would fit on its cards. Of `changes`, a later one
/// builds on what an earlier one has left, and does less harm.
std::vector<Recommendation> weigh(const Run& run, const EstimatedStep& before,
                                  const std::vector<EstimatedChange>& changes);

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
