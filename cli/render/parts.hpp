// What a run's memory consists of, under the names and colours that every report gives it.
#pragma once

#include "cli/render/document.hpp"
#include "memprof/run.hpp"

namespace memprof::render {

bool trains(const Run& run);
/// Whether its figures are only what it had reached when memory ran out.
bool is_cut_short(const Run& run);

/// Roles are an open set.
Part part_for_role(std::string role, std::int64_t bytes);
Part part_of(Category category, std::int64_t bytes);
Part part_of(const TensorGroup& group);
/// Largest first.
std::vector<Part> role_parts(RoleBytes roles, const Memory& m);
/// The tensors at the peak, largest first. None without a split.
std::vector<Part> tensor_parts(const Run& run);
/// What lies outside the allocator.
std::vector<Part> outside_parts(const Run& run);
/// Both of those, largest first.
std::vector<Part> all_parts(const Run& run);

/// Peak allocated and the CUDA context: the least that a card must have.
std::optional<std::int64_t> needed_bytes(const Memory& m);
/// That, or else the nearest figure that the run has.
std::optional<std::int64_t> need_of(const Run& run);

/// As "weights 78%, KV cache 16%", from the part at `from` on.
std::string shares_text(const Run& run, std::size_t from = 0);
StackedBar bar_of(std::string name, const Run& run, Units units);

}  // namespace memprof::render
