// Huawei's Ascend chips, from a run of `npu-smi info` for each sample.
#include "base/os/process.hpp"
#include "base/os/spawn.hpp"
#include "base/text.hpp"
#include "cli/top/formats/npu_smi.hpp"
#include "cli/top/sources/source.hpp"

namespace memprof::top {
namespace {

/// It asks the chips one by one, and takes seconds on a full machine.
constexpr double npu_smi_limit_s = 20;

class AscendSource : public Source {
 public:
  Traits traits() const override { return {.backend = "ascend", .local = true}; }

  std::optional<Snapshot> read() override {
    std::optional<memprof::Process> child;
    try {
      child.emplace(std::vector<std::string>{"npu-smi", "info"});
    } catch (const RunError& error) {
      throw NotInstalled(std::string(error.what()) + "; it comes with Ascend's driver");
    }
    NpuSmiParser parser;
    std::string last_words;
    std::int64_t number = 0;
    for (const double end_s = steady_time_s() + npu_smi_limit_s;;) {
      if (steady_time_s() > end_s) throw RunError("npu-smi info does not finish");
      const Text line = child->read_line(std::chrono::milliseconds(100));
      if (!line && child->ended()) break;
      if (!line) continue;
      if (!trimmed(*line).empty()) last_words = in_quotes(trimmed(*line));
      parser.add({.text = *line, .number = ++number});
    }
    const std::string ending = child->finish();
    Snapshot sample = parser.finish();
    if (sample.gpus.empty()) {
      throw RunError("npu-smi info lists no chip: it " + ending +
                     (last_words.empty() ? "" : ", after " + last_words));
    }
    if (!ending.starts_with(Exit().describe())) {
      sample.warn("npu-smi info " + ending + ", so its tables may be cut short");
      for (Gpu& gpu : sample.gpus) gpu.lists_processes = false;
    }
    return sample;
  }
};

}  // namespace

std::unique_ptr<Source> make_ascend_source() { return std::make_unique<AscendSource>(); }

}  // namespace memprof::top
