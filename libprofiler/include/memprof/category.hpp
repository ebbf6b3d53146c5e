// What a tensor is for, and bytes by that.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace memprof {

enum class Category : std::uint8_t {
  weights,
  kv_cache,
  activations,
  workspace,  ///< What cuBLAS keeps in LibTorch's allocator.
  other,
};

inline constexpr std::array all_categories = {Category::weights, Category::kv_cache,
                                              Category::activations, Category::workspace,
                                              Category::other};

/// Finer than a category. The first five are the categories themselves, for what has no finer role.
enum class Role : std::uint8_t {
  weights,
  kv_cache,
  activations,
  workspace,
  other,
  trainable_weights,
  saved_activations,  ///< Kept for the backward pass.
  logits,             ///< With the loss, and their gradients.
  weight_copies,      ///< Autocast's, in 16 bits.
  gradients,
  optimizer_state,
  optimizer_temporaries,
  communication,  ///< Buffers for collectives, in LibTorch's allocator.
};

constexpr Role role_of(Category category) { return static_cast<Role>(category); }

constexpr Category category_of(Role role) {
  if (role <= Role::other) return static_cast<Category>(role);
  if (role == Role::trainable_weights) return Category::weights;
  return role <= Role::weight_copies ? Category::activations : Category::other;
}

/// Bytes by category.
struct Split {
  std::array<std::int64_t, all_categories.size()> bytes{};

  std::int64_t& operator[](Category category) { return bytes[static_cast<std::size_t>(category)]; }
  std::int64_t operator[](Category category) const {
    return bytes[static_cast<std::size_t>(category)];
  }
  std::int64_t total() const {
    std::int64_t sum = 0;
    for (const std::int64_t part : bytes) sum += part;
    return sum;
  }
  bool operator==(const Split&) const = default;
};

}  // namespace memprof
