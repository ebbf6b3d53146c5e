// A program as one might be written against release 0.1.0. It must always build: change it only
// as CHANGELOG.md tells users to change theirs.
#include <memprof/job.hpp>
#include <memprof/profiler.hpp>

using namespace memprof;

static_assert(static_cast<int>(Category::other) == 4 && static_cast<int>(Dtype::stored) == 6 &&
              static_cast<int>(Runtime::server) == 1 && static_cast<int>(KvDtype::fp8) == 2 &&
              static_cast<int>(Attention::eager) == 2 && static_cast<int>(Status::failed) == 2 &&
              static_cast<int>(Producer::imported) == 3 && static_cast<int>(Goal::memory) == 1);

int main() {  // NOLINT(bugprone-exception-escape)
  // Without names, so that the order of the fields counts.
  const RunnerOptions options{
      Runtime::server, std::nullopt, KvDtype::int8,         Attention::eager,
      Logits::all,     std::nullopt, Allocator::expandable, 1};
  const Workload workload{Dtype::fp16, 2, 64, 1, options.resolved()};
  const Request request{"gpt2",
                        {workload.dtype},
                        {workload.context},
                        {workload.batch},
                        1,
                        {"t4"},
                        std::nullopt,
                        "",
                        Weights::synthetic,
                        0,
                        options,
                        {},
                        "",
                        {},
                        false};
  Profile profile = profile_model(request, JobCallbacks{[](const Progress&) {}});

  Profiler profiler(ProfilerOptions{c10::kCPU, "mine"});
  {
    const Phase phase("step", 1);
    const Region region("layer");
    const Scope scope(Category::kv_cache);
  }
  profile.runs.push_back(profiler.finish().runs.at(0));
  profile.runs.back().findings.push_back({.code = "mine", .text = "my own"});
  const Profile read = Profile::from_json(profile.to_json());
  const bool whole = read.runs.at(0).workload == workload && read.runs.at(1).label == "mine" &&
                     read.runs.at(1).findings.back().text == "my own";
  return whole && profiler.stats().peak_bytes == 0 ? 0 : 1;
}
