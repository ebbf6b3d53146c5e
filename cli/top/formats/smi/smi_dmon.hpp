// Logs of `nvidia-smi dmon`: a row for each GPU, under headers that repeat.
#pragma once

#include "cli/top/formats/smi/smi_csv.hpp"

namespace memprof::top {

bool is_smi_dmon_header(std::string_view line);

/// Reads each line as its like in a log of --query-gpu.
class SmiDmonParser : public LogParser {
 public:
  std::optional<Snapshot> add(const Line& line) override;
  Snapshot finish() override { return csv_.finish(); }

 private:
  SmiParser csv_;
  std::vector<std::string> titles_;
};

}  // namespace memprof::top
