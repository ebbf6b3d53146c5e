// What each route answers, apart from HTTP's transport. docs/serve.md describes the routes.
#pragma once

#include "cli/serve/queue.hpp"

namespace memprof::serve {

struct Answer {
  int status = 200;
  std::string body;
  std::string type = "application/json";
};

Answer refusal(int status, const std::string& message);

/// Never throws.
Answer answer(const std::string& method, const std::string& path, const Body& body,
              const Store& store, Queue& queue);

}  // namespace memprof::serve
