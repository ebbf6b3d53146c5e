// What the kernel says of the RAM that our descendants hold.
//
// Pages of files are left out, since it can drop those. Those in swap are counted.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace memprof::exec {

/// A kernel may be built without those lists.
bool can_list_children();

/// Under any of its threads.
std::set<pid_t> children_of(pid_t parent);

/// Parents first. A child of vfork that still uses its parent's memory is left out.
std::vector<pid_t> descendants();

/// Whoever shares them. This is quick. Unset once the process has ended.
std::optional<std::int64_t> anonymous_bytes(pid_t process);

/// With a page that several processes share divided among them. This walks every page.
/// `less_declared` leaves out the pages of Tally::declared.
std::optional<std::int64_t> proportional_bytes(pid_t process, bool less_declared);

}  // namespace memprof::exec
