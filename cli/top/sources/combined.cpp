// Every vendor's cards on this machine, as one source.
#include <algorithm>
#include <map>

#include "cli/top/formats/scan.hpp"
#include "cli/top/sources/source.hpp"

namespace memprof::top {
namespace {

class CombinedSource : public Source {
 public:
  explicit CombinedSource(std::vector<std::unique_ptr<Source>> sources) {
    for (std::unique_ptr<Source>& source : sources) parts_.push_back({std::move(source)});
  }

  Traits traits() const override {
    Traits all{.local = true};
    for (const Part& part : parts_) {
      const Traits traits = part.source->traits();
      all.backend += (all.backend.empty() ? "" : "+") + traits.backend;
      all.warms_up = all.warms_up || traits.warms_up;
      all.proc = traits.proc;
    }
    return all;
  }

  std::optional<Snapshot> read() override {
    Snapshot all;
    if (cards_.empty()) {
      start(all);
    } else {
      for (Part& part : parts_) {
        try {
          merge(part, part.source->read().value_or(Snapshot()), all);
        } catch (const RunError& error) {
          for (const auto& [own, index] : part.indices)
            all.gpu(index) = stale_copy(cards_[index], error.what());
        }
      }
    }
    for (const std::string& failure : failures_) all.warn(failure);
    return all;
  }

 private:
  struct Part {
    std::unique_ptr<Source> source;
    /// From its own index of a card to ours.
    std::map<std::int64_t, std::int64_t> indices;
  };

  /// Keeps the sources that answer.
  void start(Snapshot& all) {
    std::vector<std::string> errors;
    failures_.clear();
    for (Part& part : parts_) {
      try {
        merge(part, part.source->read().value_or(Snapshot()), all);
      } catch (const NotInstalled& error) {
        errors.emplace_back(error.what());
      } catch (const RunError& error) {
        errors.emplace(errors.begin() + std::ssize(failures_), error.what());
        failures_.push_back(std::string(before(error.what(), ";")) + "; its cards are left out");
      }
    }
    if (cards_.empty()) {
      throw RunError((errors.empty() ? "" : errors[0] + ". ") +
                     "No NVIDIA, AMD, Intel or Ascend card was found");
    }
    std::erase_if(parts_, [](const Part& part) { return part.indices.empty(); });
  }

  /// The first source's cards keep their numbers, and the others follow.
  std::int64_t index_of(Part& part, std::int64_t own) {
    const bool keeps = cards_.size() == part.indices.size() && !cards_.contains(own);
    return part.indices.try_emplace(own, keeps ? own : cards_.rbegin()->first + 1).first->second;
  }

  void merge(Part& part, Snapshot sample, Snapshot& all) {
    for (Gpu& gpu : sample.gpus) {
      gpu.index = index_of(part, gpu.index);
      cards_[gpu.index] = stale_copy(gpu, "");
      all.gpu(gpu.index) = gpu;
    }
    for (Process& process : sample.processes) {
      for (GpuUse& use : process.gpus) use.index = part.indices.at(use.index);
      Process& merged = all.process(process.pid);
      if (merged.gpus.empty()) {
        merged = std::move(process);
      } else {
        merged.gpus.insert(merged.gpus.end(), process.gpus.begin(), process.gpus.end());
      }
    }
    for (const std::string& warning : sample.warnings) all.warn(warning);
  }

  std::vector<Part> parts_;
  std::map<std::int64_t, Gpu> cards_;
  /// Of drivers that are installed, and did not start.
  std::vector<std::string> failures_;
};

}  // namespace

std::unique_ptr<Source> combine_sources(std::vector<std::unique_ptr<Source>> sources) {
  return std::make_unique<CombinedSource>(std::move(sources));
}

}  // namespace memprof::top
