// Reads the bodies of POST /api/runs, /api/fits, /api/plan and /api/compare.
#pragma once

#include "base/files.hpp"
#include "cli/request/rental.hpp"

namespace memprof::serve {

/// Of a request, with who sent it.
struct Body {
  std::string text;
  hub::Asker asker = hub::Asker::another_user;
};

enum class Question : std::uint8_t { run, fit, plan };

struct Submission {
  std::variant<Request, FitRequest, RentalRequest> asked;
  /// Holds a config.json that was sent in place of a preset.
  std::shared_ptr<TemporaryFolder> folder;

  /// `work()`. An InputError calls such a config what its sender called it.
  auto answer(auto work) const {
    try {
      return work();
    } catch (const InputError& error) {
      throw InputError(without_path(error.what()));
    }
  }
  std::string without_path(std::string text) const;
};

/// Its fields stand for the command's flags, but can name no file and no program. Throws as
/// cli::make_request does.
Submission read_submission(const Body& body, Question question);

struct ComparisonRequest {
  /// The ids of saved profiles.
  std::string base;
  std::string next;
  bool across_devices = false;
};
ComparisonRequest read_comparison_request(std::string_view body);

}  // namespace memprof::serve
