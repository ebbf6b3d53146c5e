// memprof exec --search: the largest value for a placeholder with which a program fits.
#pragma once

#include "exec/launch.hpp"

namespace memprof::cli {

class ProgramSearch {
 public:
  /// `flag` is NAME=LOW..HIGH. Throws InputError, also if `program` has no {NAME}.
  ProgramSearch(const std::string& flag, exec::Program program);

  /// That of the answer, or of the run that ended the search without one.
  exec::Outcome find() const;
  exec::Program program_at(std::int64_t value) const;

 private:
  exec::Program program_;
  std::string name_;
  std::int64_t low_ = 0;
  std::int64_t high_ = 0;
};

}  // namespace memprof::cli
