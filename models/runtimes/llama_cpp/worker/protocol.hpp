// What memprof-llama is asked, and answers: a line of JSON each. Its first line is its cards.
#pragma once

#include "base/json_fields.hpp"

namespace memprof::llama_cpp {

struct Card {
  std::string name;
  std::int64_t compute_capability = 0;
  std::int64_t multiprocessors = 0;
  std::int64_t total_bytes = 0;
  std::int64_t free_bytes = 0;
};

struct Question {
  /// llama-server's own.
  std::vector<std::string> arguments;
  /// Those that generate at once.
  std::int64_t users = 1;
};

/// Totals by name. Those of Work are the ones that speed.cpp prices.
using Totals = std::map<std::string, double>;

/// What one device does in one pass over a graph.
struct Work {
  Totals fixed;
  /// Attention over a full cache, by that cache's cells.
  std::map<std::string, Totals> by_cells;
};

/// A card, or the host.
struct Place {
  /// "model", "kv_cache", "recurrent_state", "rotation", "compute", "scratch", "draft",
  /// "projector", "adapters"; and on the host "output", "prompt_cache" and "checkpoints".
  std::map<std::string, std::int64_t> buffers;
  /// The part of its model that is routed experts.
  std::int64_t expert_bytes = 0;
  Work prompt;
  Work generation;
};

/// How llama-server has started.
struct Start {
  /// Why it would not.
  std::optional<std::string> error;
  /// Over all the slots, and the most that one slot holds.
  std::int64_t context = 0;
  std::int64_t slot_context = 0;
  std::int64_t slots = 0;
  bool is_unified = false;
  std::int64_t gpu_layers = 0;
  std::int64_t window = 0;
  bool has_flash_attention = false;
  /// Whether it gives embeddings, and so generates nothing.
  bool embeds = false;
  /// Whether the cards work on successive parts of a prompt at once.
  bool is_pipelined = false;
  /// In the graphs of Place.
  std::int64_t prompt_tokens = 0;
  std::int64_t sequences = 0;
  /// The cards in order, and then the host.
  std::vector<Place> places;
};

void describe(auto& f, Card& card) {
  f.required("name", card.name);
  f.required("compute_capability", card.compute_capability);
  f.required("multiprocessors", card.multiprocessors);
  f.required("total_bytes", card.total_bytes);
  f.required("free_bytes", card.free_bytes);
}

void describe(auto& f, Question& question) {
  f.required("arguments", question.arguments);
  f.required("users", question.users);
}

void describe(auto& f, Work& work) {
  f.required("fixed", work.fixed);
  f.required("by_cells", work.by_cells);
}

void describe(auto& f, Place& place) {
  f.required("buffers", place.buffers);
  f.required("expert_bytes", place.expert_bytes);
  f.required("prompt", place.prompt);
  f.required("generation", place.generation);
}

void describe(auto& f, Start& start) {
  f.if_set("error", start.error);
  f.required("context", start.context);
  f.required("slot_context", start.slot_context);
  f.required("slots", start.slots);
  f.required("is_unified", start.is_unified);
  f.required("gpu_layers", start.gpu_layers);
  f.required("window", start.window);
  f.required("has_flash_attention", start.has_flash_attention);
  f.required("embeds", start.embeds);
  f.required("is_pipelined", start.is_pipelined);
  f.required("prompt_tokens", start.prompt_tokens);
  f.required("sequences", start.sequences);
  f.required("places", start.places);
}

}  // namespace memprof::llama_cpp
