#include "models/runtimes/sglang/pools.hpp"

#include <cmath>

namespace memprof::sglang {
namespace {

using pooled::Drafter;

constexpr double usual_window_ratio = 0.8;
constexpr double usual_state_ratio = 0.9;
/// SGLANG_SWA_EVICTION_INTERVAL.
constexpr std::int64_t eviction_tokens = 128;
/// MAMBA_CACHE_SIZE_MAX_RUNNING_REQUESTS_RATIO.
constexpr std::int64_t cached_states_a_request = 3;
/// resolve_max_num_reqs: so many for each full context that the pool holds, within these bounds.
constexpr double requests_a_context = 512;
constexpr std::int64_t least_usual_requests = 2048;
constexpr std::int64_t most_usual_requests = 4096;

/// What some layers cache of a token in each pool, and of a sequence.
struct Cell {
  std::int64_t token_bytes = 0;
  std::int64_t window_bytes = 0;
  std::int64_t state_bytes = 0;
  /// The recurrent matrices, and the convolutions' inputs of one token.
  std::int64_t matrix_bytes = 0;
  std::int64_t input_bytes = 0;
  std::int64_t caching_layers = 0;
  std::int64_t window = 0;
};

class Divider {
 public:
  Divider(const Loaded& loaded, const Settings& settings, const Workload& workload)
      : loaded_(loaded),
        settings_(settings),
        options_(workload.options),
        context_(workload.context),
        guesses_(settings.speculation.drafter == Drafter::none ? 0 : settings.speculation.tokens),
        has_prefix_cache_(!is_set(options_, "disable-radix-cache")),
        overlaps_(!is_set(options_, "disable-overlap-schedule") && options_.pp == 1),
        draft_(cell_of(loaded.draft, false)) {
    const bool has_windows = has_window_pool(loaded.whole, options_);
    for (const Stage& stage : loaded.stages) cells_.push_back(cell_of(stage.share, has_windows));
    window_ = std::ranges::max(cells_, {}, &Cell::window).window;
  }

  Pools divide(std::int64_t budget_bytes) {
    const std::int64_t rest = take_states(budget_bytes);
    pools_.tokens = INT64_MAX;
    for (const Cell& cell : cells_) pools_.tokens = std::min(pools_.tokens, tokens_in(rest, cell));
    pools_.growing_users = users_of_tokens(pools_.tokens);
    pools_.tokens = in_pages(std::min(
        pools_.tokens, counted_setting(options_, "max-total-tokens").value_or(pools_.tokens)));
    pools_.window_tokens = window_tokens(pools_.tokens);
    count_users();
    for (const Cell& cell : cells_) pools_.stage_bytes.push_back(bytes_of(cell));

    if (rest <= 0 || pools_.tokens <= 0)
      pools_.shortage = "no KV cache";
    else if (pools_.requests <= 0)
      pools_.shortage = "too few recurrent states for one request";
    // validate_swa_pool_size.
    else if (window_ > 0 && pools_.window_tokens <= window_ + settings_.page_tokens)
      pools_.shortage = "too little for one request's window";
    return pools_;
  }

 private:
  Cell cell_of(const ModelSpec& share, bool has_windows) const {
    const std::int64_t floats = float_bytes_of(loaded_.floats);
    const std::string state_dtype = setting_of(options_, "mamba-ssm-dtype");
    Cell cell;
    for (const LayerSpec& layer : share.layers) {
      if (const auto* a = std::get_if<LinearAttentionSpec>(&layer.mixer)) {
        // mamba2_state_dtype.
        const std::int64_t matrices =
            a->value_heads * a->key_dim * a->value_dim *
            float_bytes_of(state_dtype.empty() || state_dtype == "float32" ? Dtype::fp32
                                                                           : Dtype::bf16);
        cell.matrix_bytes += matrices;
        cell.input_bytes += a->channels() * floats;
        cell.state_bytes +=
            matrices + cache_layout(layer.mixer, floats, settings_.kv_dtype).convolution_bytes;
        continue;
      }
      MixerSpec mixer = layer.mixer;
      // A layer that attends to another's cache still gets its own.
      if (auto* attention = std::get_if<AttentionSpec>(&mixer)) attention->borrows_cache = false;
      const CacheLayout cache = cache_layout(mixer, floats, settings_.kv_dtype);
      const bool slides = has_windows && cache.window > 0;
      (slides ? cell.window_bytes : cell.token_bytes) += cache.token_bytes;
      cell.caching_layers += cache.empty() ? 0 : 1;
      if (slides) cell.window = std::max(cell.window, cache.window);
    }
    return cell;
  }

  double ratio(const char* key, double usual) const {
    const std::string given = setting_of(options_, key);
    return given.empty() ? usual : std::stod(given);
  }
  std::int64_t in_pages(std::int64_t tokens) const {
    return std::max<std::int64_t>(0, tokens / settings_.page_tokens * settings_.page_tokens);
  }

  // _calculate_mamba_ratio, after _mamba_radix_cache_resolution.
  std::int64_t states_a_request() const {
    if (!has_prefix_cache_) return 1;
    std::string strategy = setting_of(options_, "mamba-radix-cache-strategy");
    if (strategy.empty()) strategy = setting_of(options_, "mamba-scheduler-strategy");
    const bool wants_buffer =
        !is_set(options_, "disable-overlap-schedule") || settings_.page_tokens > 1;
    if (strategy.empty() && settings_.version->tracks_states && wants_buffer)
      strategy = "extra_buffer";
    if (!strategy.starts_with("extra_buffer")) return cached_states_a_request;
    return cached_states_a_request + (strategy == "extra_buffer" && overlaps_ ? 2 : 1);
  }

  /// Unset where the budget decides.
  std::optional<std::int64_t> fixed_states() const {
    if (const auto given = counted_setting(options_, "max-mamba-cache-size"))
      return *given / joined_replicas(options_);
    return has_prefix_cache_ ? std::nullopt : settings_.requests;
  }

  /// Those whose states it keeps for each guess, with the pool's spare slot.
  std::int64_t guessing_requests() const {
    return 1 + std::min(settings_.requests.value_or(0), pools_.states / states_a_request());
  }

  // _handle_max_mamba_cache. Returns the rest.
  std::int64_t take_states(std::int64_t budget_bytes) {
    const std::int64_t each = std::ranges::max(cells_, {}, &Cell::state_bytes).state_bytes;
    has_states_ = each > 0;
    if (!has_states_) return budget_bytes;
    const double weight = ratio("mamba-full-memory-ratio", usual_state_ratio);
    const double room = real(budget_bytes) * weight / (1 + weight) / real(each);
    const double states =
        (room - real(1 + guesses_)) / (1 + real(guesses_) / real(states_a_request()));
    pools_.states =
        fixed_states().value_or(std::max<std::int64_t>(0, std::llround(std::floor(states))));
    return budget_bytes - each * (pools_.states + 1 + guesses_ * guessing_requests());
  }

  // compute_swa_request_cap, where SWARequestCapPoolConfigurator applies.
  std::optional<std::int64_t> fixed_window_tokens() const {
    if (window_ == 0 || has_prefix_cache_ || !settings_.requests ||
        !settings_.version->caps_windows || options_.prefill_chunk == unchunked)
      return std::nullopt;
    const std::int64_t page = settings_.page_tokens;
    const std::int64_t in_flight = overlaps_ ? 2 : 1;
    const std::int64_t each = window_ + eviction_tokens * settings_.speculation.tokens + page +
                              (guesses_ > 0 ? in_flight * guesses_ : page);
    return round_up(each * *settings_.requests + in_flight * settings_.step_tokens + page, page);
  }

  std::int64_t window_tokens(std::int64_t tokens) const {
    if (window_ == 0) return 0;
    return fixed_window_tokens().value_or(
        in_pages(std::llround(real(tokens) * ratio("swa-full-tokens-ratio", usual_window_ratio))));
  }

  // DefaultPoolConfigurator and HybridSWAPoolConfigurator, which take a draft's layers to be like
  // the model's.
  std::int64_t tokens_in(std::int64_t bytes, const Cell& cell) const {
    double each = real(cell.token_bytes);
    if (settings_.version->loads_draft_first && loaded_.budgets_draft && cell.caching_layers > 0) {
      each += real((cell.token_bytes + cell.window_bytes) * draft_.caching_layers) /
              real(cell.caching_layers);
    }
    if (const auto fixed = fixed_window_tokens()) {
      bytes -= *fixed * cell.window_bytes;
    } else {
      each += ratio("swa-full-tokens-ratio", usual_window_ratio) * real(cell.window_bytes);
    }
    return each > 0 ? std::llround(std::floor(real(bytes) / each)) : INT32_MAX;
  }

  double users_of_tokens(std::int64_t tokens) const {
    const double users = real(std::max<std::int64_t>(0, tokens)) / real(context_);
    if (window_ == 0) return users;
    return std::min(users, real(window_tokens(tokens)) / real(std::min(context_, window_)));
  }

  void count_users() {
    const std::int64_t usual = std::clamp<std::int64_t>(
        std::llround(requests_a_context * real(pools_.tokens) / real(settings_.length)),
        least_usual_requests, most_usual_requests);
    pools_.fixed_requests = pools_.requests =
        std::min(settings_.requests.value_or(usual), pools_.tokens / 2);
    pools_.users = users_of_tokens(pools_.tokens);
    if (!has_states_) return;
    const double users = real(pools_.states) / real(states_a_request());
    pools_.requests = std::min(pools_.requests, pools_.states / states_a_request());
    pools_.users = std::min(pools_.users, users);
    if (fixed_states()) {
      pools_.fixed_requests = pools_.requests;
    } else {
      pools_.growing_users = std::min(pools_.growing_users, users);
    }
  }

  /// Each pool has a spare page or slot.
  std::int64_t bytes_of(const Cell& cell) const {
    const std::int64_t page = settings_.page_tokens;
    // MambaPool keeps a matrix for each guess, and the guesses' inputs in one window.
    const std::int64_t guessed = guesses_ == 0
                                     ? 0
                                     : cell.state_bytes - cell.matrix_bytes - cell.input_bytes +
                                           guesses_ * (cell.matrix_bytes + cell.input_bytes);
    return (pools_.tokens + page) * (cell.token_bytes + draft_.token_bytes) +
           (pools_.window_tokens + page) * cell.window_bytes +
           (pools_.states + 1) * cell.state_bytes + guessing_requests() * guessed;
  }

  const Loaded& loaded_;
  const Settings& settings_;
  const RunnerOptions& options_;
  std::int64_t context_;
  std::int64_t guesses_;
  bool has_prefix_cache_;
  bool overlaps_;
  Cell draft_;
  std::vector<Cell> cells_;
  std::int64_t window_ = 0;
  bool has_states_ = false;
  Pools pools_;
};

}  // namespace

Pools divide_budget(std::int64_t budget_bytes, const Loaded& loaded, const Settings& settings,
                    const Workload& workload) {
  return Divider(loaded, settings, workload).divide(budget_bytes);
}

}  // namespace memprof::sglang
