// The text of `dcgmi dmon`: a header of short names, then a row for each GPU and sample.
#pragma once

#include <vector>

#include "cli/top/formats/dcgm_fields.hpp"
#include "cli/top/formats/log_parser.hpp"

namespace memprof::top {

bool is_dmon_header(std::string_view line);

class DmonParser : public LogParser {
 public:
  /// `asked` gives the columns when they are known, since their names change between versions.
  explicit DmonParser(std::vector<const DcgmField*> asked = {}) : asked_(std::move(asked)) {}

  std::optional<Snapshot> add(const Line& line) override;
  Snapshot finish() override;

  /// The GPUs in the sample in progress.
  std::size_t rows() const { return sample_.gpus.size(); }

 private:
  struct Column {
    const DcgmField* field = nullptr;
    std::string name;
    std::size_t offset = 0;
  };

  void read_header(std::string_view text);
  std::vector<std::string_view> cells_of(std::string_view text) const;

  std::vector<const DcgmField*> asked_;
  std::vector<Column> columns_;
  std::string last_cell_;
  Snapshot sample_;
  /// Each with the card whose row came last before it, or -1.
  std::vector<std::pair<std::int64_t, Instance>> instances_;
  std::int64_t last_card_ = -1;
};

}  // namespace memprof::top
