// The tables of `npu-smi info`: two rows for each Ascend chip, and then a row for each process.
#pragma once

#include <map>

#include "cli/top/formats/log_parser.hpp"

namespace memprof::top {

/// Whether it is the first row of the chips' header.
bool is_npu_smi_header(std::string_view line);

/// Columns are found by their titles, which differ between chips and versions.
class NpuSmiParser : public LogParser {
 public:
  std::optional<Snapshot> add(const Line& line) override;
  Snapshot finish() override;

 private:
  /// The titles or the values between each pair of bars.
  using Row = std::vector<std::vector<std::string>>;
  using Fields = std::map<std::string, std::string>;

  void add_chip(const Line& line, Fields chip);
  void add_process(const Line& line, Fields fields);

  /// Of the table in progress: two rows for the chips, or one for the processes.
  std::vector<Row> header_;
  bool in_processes_ = false;
  /// A chip's first row, until its second comes.
  std::optional<Fields> first_row_;
  /// By NPU and chip, which is how the processes name them.
  std::map<std::pair<Count, Count>, std::int64_t> indices_;
  Snapshot sample_;
};

}  // namespace memprof::top
