// Snapshots as CSV: a row for each GPU, or for each process.
#pragma once

#include "cli/top/snapshot.hpp"

namespace memprof::top {

enum class CsvRows : std::uint8_t { gpus, processes };

std::string csv_header(CsvRows kind);
/// An absent reading is an empty cell.
std::string csv_rows(const Snapshot& snapshot, CsvRows kind);

}  // namespace memprof::top
