// Which requests a server's next step takes: vLLM's AsyncScheduler, or SGLang's Scheduler.
#pragma once

#include <vector>

#include "models/traffic/block_pool.hpp"

namespace memprof::traffic {

struct Policy {
  /// vLLM fills what the replies leave of a step with prompts. SGLang takes prompts first, in steps
  /// of their own.
  bool mixes_prompts = true;
  bool caches_prefixes = true;
  /// Whether it schedules a step while the one before still runs.
  bool overlaps = true;
  /// The most of a step.
  std::int64_t step_tokens = 0;
  std::int64_t sequences = 0;
  /// Its pool.
  std::int64_t block_tokens = 1;
  std::int64_t blocks = 0;
  /// What a sequence takes besides, for states and windows: at first, with each further block of
  /// its own, and at most.
  std::int64_t first_extra_blocks = 0;
  std::int64_t further_extra_blocks = 0;
  std::int64_t most_extra_blocks = 0;
  /// A draft's guesses for each sequence in a step, and the share of them that is accepted.
  std::int64_t guesses = 0;
  double acceptance = 0;

  double tokens_a_step() const { return 1 + acceptance * static_cast<double>(guesses); }
  std::int64_t extra_blocks(std::int64_t tokens) const {
    return std::min(most_extra_blocks,
                    first_extra_blocks + further_extra_blocks * ((tokens - 1) / block_tokens));
  }
  std::int64_t blocks_of_sequence(std::int64_t tokens) const {
    return extra_blocks(tokens) + (tokens + block_tokens - 1) / block_tokens;
  }
};

struct Lengths {
  std::int64_t prompt = 0;
  std::int64_t reply = 0;

  std::int64_t tokens() const { return prompt + reply; }
};

struct Sequence {
  Lengths asked;
  double sent_ms = 0;
  double first_token_ms = 0;
  double last_token_ms = 0;
  std::int64_t preemptions = 0;

  /// With those of the steps that are scheduled.
  std::int64_t computed = 0;
  std::int64_t generated = 0;
  std::int64_t blocks = 0;
  /// The last step in which it decoded.
  std::int64_t decoded_in = -1;
  BlockPool::Receipt receipt = BlockPool::no_receipt;

  std::int64_t tokens() const { return asked.prompt + generated; }
  bool is_done() const { return generated >= asked.reply; }
  /// Its mean time from one token to the next.
  double token_ms() const {
    return (last_token_ms - first_token_ms) /
           static_cast<double>(std::max<std::int64_t>(1, asked.reply - 1));
  }
};

/// What kept a waiting request out of a step.
enum class Obstacle : std::uint8_t { none, step, pool, sequences };

struct Batch {
  /// The sequences that decode, and the tokens that they hold together.
  std::int64_t decodes = 0;
  std::int64_t decode_keys = 0;
  /// The parts of prompts, their tokens, and the keys that all those attend to.
  std::int64_t prompts = 0;
  std::int64_t prompt_tokens = 0;
  double prompt_keys = 0;
  std::int64_t preemptions = 0;
  Obstacle obstacle = Obstacle::none;
  /// Those that get their first token, and their last.
  std::vector<Sequence*> starting;
  std::vector<Sequence*> ending;

  bool empty() const { return decodes + prompts == 0; }
};

/// The pool must hold any one request.
class Scheduler {
 public:
  /// Every prompt that is longer than `shared_prefix` starts with the same so many tokens.
  Scheduler(const Policy& policy, std::int64_t shared_prefix);

  /// The sequence must outlive the scheduler.
  void add(Sequence& sequence) { waiting_.push_back(&sequence); }
  std::int64_t running() const { return std::ssize(running_); }
  std::int64_t waiting() const { return std::ssize(waiting_); }

  void schedule(Batch& batch);
  /// Once the batch has run.
  void finish(const Batch& batch);

  /// After a step in which all that run just decode: how many more like it could follow, with no
  /// request ending and no lack of blocks. `repeat` schedules so many.
  std::int64_t repeatable_steps() const;
  void repeat(std::int64_t steps);

 private:
  std::int64_t blocks_for(std::int64_t tokens) const;
  bool shares_prefix(const Sequence& sequence) const;
  /// The tokens that a sequence gains in so many steps, up to the one that is being scheduled.
  std::int64_t gain(std::int64_t steps) const;
  /// The tokens that SGLang keeps free for the replies that run, before it takes another.
  std::int64_t reply_reserve() const;

  void continue_running(Batch& batch, bool takes_replies);
  void admit_waiting(Batch& batch);
  bool admit(Sequence& sequence, std::int64_t reserved_tokens);
  /// Pre-empts the newest sequences as needed. False if that took this one.
  bool make_room(Sequence& sequence, std::int64_t tokens, Batch& batch);
  void add_to(Batch& batch, Sequence& sequence, std::int64_t tokens);
  void release(Sequence& sequence);

  Policy policy_;
  BlockPool pool_;
  std::vector<Sequence*> running_;
  std::deque<Sequence*> waiting_;
  std::int64_t step_ = 0;
  /// The tokens that are left of that step.
  std::int64_t budget_ = 0;
  /// SGLang's new_token_ratio.
  double reserved_share_;

  /// The shared prefix's whole blocks; those of them that are computed, and who holds those.
  std::int64_t prefix_blocks_;
  std::int64_t prefix_computed_ = 0;
  std::int64_t prefix_holders_ = 0;
  BlockPool::Receipt prefix_receipt_ = BlockPool::no_receipt;
};

}  // namespace memprof::traffic
