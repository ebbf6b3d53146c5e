// Answers a client's writes as the hub would, and keeps nothing. A script that pushes its
// checkpoints then trains on, where an error would end it before its first step.
#pragma once

#include <string>

namespace memprof::hub {

struct Pretence {
  /// That the request would have changed, as "me/model". Empty if it names none.
  std::string repository;
  /// JSON.
  std::string answer;
};

/// `endpoint` is the address at which the client believes the hub to be.
Pretence pretend_to_accept(const std::string& endpoint, const std::string& path,
                           const std::string& body);

}  // namespace memprof::hub
