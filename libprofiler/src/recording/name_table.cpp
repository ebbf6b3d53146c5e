#include "recording/name_table.hpp"

namespace memprof {

NameId NameTable::intern_scratch() {
  if (const auto found = ids_.find(scratch_); found != ids_.end()) return found->second;
  if (names_.size() >= max_names) return 1;
  names_.push_back(scratch_);
  return ids_[scratch_] = static_cast<NameId>(names_.size() - 1);
}

NameId NameTable::phase(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  scratch_ = name;
  return intern_scratch();
}

NameId NameTable::region(NameId parent, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  scratch_ = names_[parent];
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('.'));
    const bool number = !part.empty() && part.find_first_not_of("0123456789") == part.npos;
    if (!scratch_.empty()) scratch_ += '.';
    scratch_ += number ? "*" : part;
    name.remove_prefix(std::min(name.size(), part.size() + 1));
  }
  return intern_scratch();
}

std::string NameTable::name(NameId id) const {
  const std::scoped_lock lock(mutex_);
  return id < names_.size() ? names_[id] : "";
}

}  // namespace memprof
