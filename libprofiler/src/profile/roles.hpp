// Bytes by role, as the ledger counts them and as a profile names them.
#pragma once

#include "memprof/run.hpp"
#include "profile/names.hpp"

namespace memprof {

inline constexpr std::size_t role_count = spellings(Role{}).size();

struct RoleSplit {
  std::array<std::int64_t, role_count> bytes{};

  /// Leaves out roles that this release does not know.
  static RoleSplit of(const RoleBytes& named);

  std::int64_t& operator[](Role role) { return bytes[static_cast<std::size_t>(role)]; }
  std::int64_t operator[](Role role) const { return bytes[static_cast<std::size_t>(role)]; }
  std::int64_t total() const;
  Split by_category() const;
  /// Those that have any bytes.
  RoleBytes named() const;
};

/// The finer roles of `roles`, and under each category's name the rest of it in `split`.
RoleBytes roles_within(const Split& split, const RoleBytes& roles);

}  // namespace memprof
