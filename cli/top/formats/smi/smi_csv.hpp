// Logs of `nvidia-smi --query-gpu=... --format=csv`. Other text may stand between the tables, and a
// table of --query-compute-apps gives the processes of the sample before it.
#pragma once

#include <vector>

#include "cli/top/formats/log_parser.hpp"
#include "cli/top/formats/smi/smi_cells.hpp"

namespace memprof::top {

bool is_smi_header(std::string_view line);

class SmiParser : public LogParser {
 public:
  struct Header {
    char separator = ',';
    std::vector<SmiColumn> columns;
  };

  std::optional<Snapshot> add(const Line& line) override;
  Snapshot finish() override;

 private:
  using Cells = std::vector<std::string>;

  Text cell_of(const Cells& cells, std::initializer_list<std::string_view> names) const;
  bool is_row(const Cells& cells) const;
  bool is_cut(const Cells& cells) const;
  Count index_of(const Cells& cells, std::optional<double> time);
  std::optional<Snapshot> add_gpu(const Line& line, const Cells& cells);
  void add_process(const Line& line, const Cells& cells);

  Header header_;
  /// False after a comment, where a capture's other sections start.
  bool in_table_ = false;
  bool had_rows_ = false;
  /// About lines under a header that has had no row yet, and so may be no header at all.
  Snapshot doubts_;
  std::string last_cell_;
  std::optional<double> last_time_;
  /// UUIDs or bus ids in order of appearance, for a log with no index.
  std::vector<std::string> cards_;
  Snapshot sample_;
};

}  // namespace memprof::top
