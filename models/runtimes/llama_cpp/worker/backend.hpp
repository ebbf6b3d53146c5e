// A ggml back end that stands for CUDA's: it answers as that one does, and holds no memory.
#pragma once

#include <ggml-backend.h>

#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// Once. They become CUDA0, CUDA1 and so on, in place of any real card.
void register_cards(std::vector<Card> cards);
const std::vector<Card>& cards();

/// The card's index, or else the count of cards, which stands for the host.
std::size_t place_of(ggml_backend_dev_t device);
std::size_t place_of(ggml_backend_buffer_type_t type);

/// Without events, a context that is made has no pipeline over its cards.
void offer_events(bool is_offered);

/// The bytes of the buffers that exist, in each place.
std::vector<std::int64_t> allocated_bytes();

}  // namespace memprof::llama_cpp
