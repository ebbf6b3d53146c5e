#include "models/traffic/scheduler.hpp"

#include <cmath>

#include "base/units.hpp"

namespace memprof::traffic {
namespace {

/// SGLang's PrefillAdder keeps room for so much of a reply. For those that run, it keeps a share,
/// which falls with each step until a sequence is retracted.
constexpr std::int64_t most_reserved_tokens = 4096;
constexpr double first_reserved_share = 0.7;
constexpr double least_reserved_share = 0.098;
constexpr double reserved_share_a_step = 0.001;

/// One price stands for them all, though their sequences grow.
constexpr std::int64_t most_repeated_steps = 256;

double decayed(double share, std::int64_t steps) {
  return std::max(least_reserved_share, share - reserved_share_a_step * static_cast<double>(steps));
}

std::int64_t reply_left(const Sequence& sequence) {
  return std::min(sequence.asked.reply - sequence.generated, most_reserved_tokens);
}

bool is_decoding(const Sequence& sequence) {
  return sequence.generated > 0 && sequence.computed + 1 == sequence.tokens();
}

}  // namespace

Scheduler::Scheduler(const Policy& policy, std::int64_t shared_prefix)
    : policy_(policy),
      pool_(policy.blocks),
      reserved_share_(first_reserved_share),
      prefix_blocks_(policy.caches_prefixes ? shared_prefix / policy.block_tokens : 0) {}

std::int64_t Scheduler::blocks_for(std::int64_t tokens) const {
  return divide_up(tokens, policy_.block_tokens);
}

bool Scheduler::shares_prefix(const Sequence& sequence) const {
  return prefix_blocks_ > 0 && sequence.asked.prompt > prefix_blocks_ * policy_.block_tokens;
}

std::int64_t Scheduler::gain(std::int64_t steps) const {
  if (policy_.guesses == 0) return steps;
  const auto until = [&](std::int64_t step) {
    return static_cast<std::int64_t>(static_cast<double>(step) * policy_.tokens_a_step());
  };
  return until(step_) - until(step_ - steps);
}

std::int64_t Scheduler::reply_reserve() const {
  if (policy_.mixes_prompts || waiting_.empty()) return 0;
  std::int64_t decoding = 0;
  std::int64_t others = 0;
  for (const Sequence* one : running_)
    (one->decoded_in < 0 ? others : decoding) += reply_left(*one);
  return others + std::llround(reserved_share_ * static_cast<double>(decoding));
}

void Scheduler::schedule(Batch& batch) {
  batch = {};
  ++step_;
  budget_ = policy_.step_tokens;
  continue_running(batch, policy_.mixes_prompts);
  if (batch.preemptions == 0) admit_waiting(batch);
  if (!policy_.mixes_prompts && batch.empty()) {
    budget_ = running() * (1 + policy_.guesses);
    continue_running(batch, true);
    reserved_share_ = batch.preemptions > 0 ? first_reserved_share : decayed(reserved_share_, 1);
  }
  if (batch.preemptions > 0) batch.obstacle = Obstacle::pool;
}

void Scheduler::continue_running(Batch& batch, bool takes_replies) {
  // Only the newest can be part of the way through its prompt. Pre-emption shortens the list.
  for (std::int64_t i = takes_replies ? 0 : std::max<std::int64_t>(0, running() - 1);
       i < running() && budget_ > 0; ++i) {
    Sequence& sequence = *running_[i];
    const bool decodes = is_decoding(sequence);
    if (sequence.is_done() || (decodes && !takes_replies)) continue;
    const std::int64_t tokens = decodes
                                    ? std::min(gain(1), sequence.asked.reply - sequence.generated)
                                    : std::min(budget_, sequence.tokens() - sequence.computed);
    const bool has_room = sequence.computed + tokens <= sequence.blocks * policy_.block_tokens;
    if (!has_room && !make_room(sequence, tokens, batch)) return;
    add_to(batch, sequence, tokens);
  }
}

void Scheduler::admit_waiting(Batch& batch) {
  for (std::int64_t reserve = reply_reserve(); !waiting_.empty();) {
    Sequence& sequence = *waiting_.front();
    if (!policy_.mixes_prompts) reserve += reply_left(sequence);
    batch.obstacle = running() >= policy_.sequences                     ? Obstacle::sequences
                     : budget_ <= 0                                     ? Obstacle::step
                     : !admit(sequence, running_.empty() ? 0 : reserve) ? Obstacle::pool
                                                                        : Obstacle::none;
    if (batch.obstacle != Obstacle::none) return;
    waiting_.pop_front();
    running_.push_back(&sequence);
    const std::int64_t tokens = std::min(budget_, sequence.tokens() - sequence.computed);
    make_room(sequence, tokens, batch);
    add_to(batch, sequence, tokens);
  }
}

// It finds what is cached of its start, and the pool must have room for all the rest of its prompt.
bool Scheduler::admit(Sequence& sequence, std::int64_t reserved_tokens) {
  const bool shares = shares_prefix(sequence);
  const bool is_held = shares && prefix_holders_ > 0;
  const std::int64_t shared =
      is_held ? prefix_computed_ : (shares ? pool_.still_cached(prefix_receipt_) : 0);
  const bool reaches_own = !shares || shared == prefix_blocks_;
  const std::int64_t spare = pool_.free() + (is_held ? shared : 0) - blocks_for(sequence.tokens()) -
                             policy_.extra_blocks(sequence.asked.tokens());
  if (spare < blocks_for(reserved_tokens)) return false;

  if (shares && prefix_holders_++ == 0) {
    pool_.reclaim(prefix_receipt_);
    prefix_computed_ = shared;
  }
  sequence.blocks = shared + (reaches_own ? pool_.still_cached(sequence.receipt) : 0);
  sequence.computed = sequence.blocks * policy_.block_tokens;
  if (reaches_own) pool_.reclaim(sequence.receipt);
  pool_.take(policy_.extra_blocks(sequence.asked.tokens()));
  return true;
}

bool Scheduler::make_room(Sequence& sequence, std::int64_t tokens, Batch& batch) {
  const std::int64_t needed = blocks_for(sequence.computed + tokens) - sequence.blocks;
  while (pool_.free() < needed) {
    Sequence* newest = running_.back();
    running_.pop_back();
    release(*newest);
    ++newest->preemptions;
    ++batch.preemptions;
    waiting_.insert(policy_.mixes_prompts ? waiting_.begin() : waiting_.end(), newest);
    if (newest == &sequence) return false;
  }
  pool_.take(needed);
  sequence.blocks += needed;
  return true;
}

void Scheduler::add_to(Batch& batch, Sequence& sequence, std::int64_t tokens) {
  if (is_decoding(sequence)) {
    ++batch.decodes;
    batch.decode_keys += sequence.computed;
    budget_ -= 1 + policy_.guesses;
    sequence.decoded_in = step_;
    sequence.computed += tokens;
    sequence.generated += tokens;
  } else {
    ++batch.prompts;
    batch.prompt_tokens += tokens;
    batch.prompt_keys += static_cast<double>(tokens * (2 * sequence.computed + tokens)) / 2;
    budget_ -= tokens;
    sequence.computed += tokens;
    if (shares_prefix(sequence))
      prefix_computed_ = std::min(prefix_blocks_, sequence.computed / policy_.block_tokens);
    if (sequence.computed < sequence.tokens()) return;
    if (sequence.generated++ == 0) batch.starting.push_back(&sequence);
  }
  if (sequence.is_done()) batch.ending.push_back(&sequence);
}

void Scheduler::release(Sequence& sequence) {
  // A block is cached under its tokens, and the host has not seen that of the step which runs.
  const std::int64_t known = sequence.computed - (sequence.decoded_in == step_ - 1 ? 1 : 0);
  const std::int64_t cached = policy_.caches_prefixes ? known / policy_.block_tokens : 0;
  const bool shares = shares_prefix(sequence);
  sequence.receipt =
      pool_.give_back(sequence.blocks - cached + policy_.extra_blocks(sequence.asked.tokens()),
                      cached - (shares ? std::min(cached, prefix_blocks_) : 0));
  if (shares && --prefix_holders_ == 0) prefix_receipt_ = pool_.give_back(0, prefix_computed_);
  sequence.blocks = sequence.computed = 0;
}

void Scheduler::finish(const Batch& batch) {
  for (Sequence* sequence : batch.ending) {
    if (sequence->blocks == 0) {
      std::erase(waiting_, sequence);
      continue;
    }
    sequence->decoded_in = -1;
    release(*sequence);
    running_.erase(std::ranges::find(running_, sequence));
  }
}

std::int64_t Scheduler::repeatable_steps() const {
  if (running_.empty()) return most_repeated_steps;
  std::int64_t tokens =
      std::min(most_repeated_steps, pool_.free() / running() * policy_.block_tokens);
  for (const Sequence* one : running_)
    tokens = std::min(tokens, one->decoded_in == step_ ? one->asked.reply - one->generated - 1 : 0);
  return static_cast<std::int64_t>(static_cast<double>(tokens) / policy_.tokens_a_step());
}

void Scheduler::repeat(std::int64_t steps) {
  step_ += steps;
  reserved_share_ = decayed(reserved_share_, steps);
  const std::int64_t tokens = gain(steps);
  std::int64_t taken = 0;
  for (Sequence* one : running_) {
    one->decoded_in = step_;
    one->generated += tokens;
    one->computed += tokens;
    taken -= std::exchange(one->blocks, blocks_for(one->computed));
    taken += one->blocks;
  }
  pool_.take(taken);
}

}  // namespace memprof::traffic
