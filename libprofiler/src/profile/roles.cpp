#include "profile/roles.hpp"

#include <numeric>

namespace memprof {

RoleSplit RoleSplit::of(const RoleBytes& named) {
  RoleSplit split;
  for (std::size_t i = 0; i < role_count; ++i) {
    const auto found = named.find(name_of(static_cast<Role>(i)));
    if (found != named.end()) split.bytes[i] = found->second;
  }
  return split;
}

std::int64_t RoleSplit::total() const { return std::reduce(bytes.begin(), bytes.end()); }

Split RoleSplit::by_category() const {
  Split split;
  for (std::size_t i = 0; i < role_count; ++i) split[category_of(static_cast<Role>(i))] += bytes[i];
  return split;
}

RoleBytes RoleSplit::named() const {
  RoleBytes result;
  for (std::size_t i = 0; i < role_count; ++i) {
    const auto role = static_cast<Role>(i);
    if (bytes[i] != 0)
      result[name_of(role == Role::trainable_weights ? Role::weights : role)] += bytes[i];
  }
  return result;
}

RoleBytes roles_within(const Split& split, const RoleBytes& roles) {
  RoleSplit all = RoleSplit::of(roles);
  const Split counted = all.by_category();
  for (const Category category : all_categories)
    all[role_of(category)] += split[category] - counted[category];
  return all.named();
}

}  // namespace memprof
