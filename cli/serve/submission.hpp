// Reads the bodies of POST /api/runs, /api/fits, /api/plan and /api/compare.
#pragma once

#include <filesystem>
#include <string_view>

#include "cli/net/hub/repository.hpp"
#include "memprof/error.hpp"
#include "models/job/fit.hpp"
#include "models/job/rental.hpp"

namespace memprof::serve {

/// Of a request, with who sent it.
struct Body {
  std::string text;
  hub::Asker asker = hub::Asker::another_user;
};

struct Submission {
  /// Its model is a preset's key, a hub model's place in the cache, or empty.
  Request request;
  /// The text of a config.json that was sent in place of a preset.
  std::string config;
  /// Set for a search. Its request is the one above.
  std::optional<FitRequest> fit;
};

/// It can name no file and no program. Fetches a hub model's config. Throws InputError, or RunError
/// where the hub is at fault.
Submission read_submission(const Body& body);
Submission read_fit_submission(const Body& body);

/// The same for POST /api/plan, whose request is the submission's.
std::pair<Submission, RentalRequest> read_plan_submission(const Body& body);

struct ComparisonRequest {
  /// The ids of saved profiles.
  std::string base;
  std::string next;
  bool across_devices = false;
};
ComparisonRequest read_comparison_request(std::string_view body);

/// A submission as a Request, with its config in a file for as long as this lives.
class Staged {
 public:
  Staged(const Submission& submission, std::filesystem::path scratch);
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;
  ~Staged();

  /// `work(request)`. An InputError calls the config what its sender called it.
  auto answer(auto work) const {
    try {
      return work(request);
    } catch (const InputError& error) {
      throw InputError(without_path(error.what()));
    }
  }

  Request request;

 private:
  std::string without_path(std::string text) const;

  std::filesystem::path file_;
};

}  // namespace memprof::serve
