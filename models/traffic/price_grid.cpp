#include "models/traffic/price_grid.hpp"

#include <algorithm>
#include <cmath>

namespace memprof::traffic {
namespace {

/// The grid's points are 1, 1.5, 2, 3, 4, 6 and so on.
double point(std::size_t index) {
  return std::ldexp(index % 2 == 0 ? 1 : 1.5, static_cast<int>(index / 2));
}

/// The last point up to `value`, and how far that lies towards the next.
std::pair<std::size_t, double> place_of(double value) {
  int exponent = 0;
  const double quarters = 4 * std::frexp(std::max(1.0, value), &exponent) - 2;
  const int odd = quarters >= 1 ? 1 : 0;
  return {2 * (exponent - 1) + odd, quarters - odd};
}

}  // namespace

double PriceGrid::cell(std::size_t row, std::size_t column) {
  if (row >= cells_.size()) cells_.resize(row + 1);
  std::vector<double>& cells = cells_[row];
  if (column >= cells.size()) cells.resize(column + 1, -1);
  if (cells[column] < 0) cells[column] = price_(point(row), point(column));
  return cells[column];
}

double PriceGrid::at(double count, double keys) {
  if (count <= 0) return 0;
  const auto [row, down] = place_of(count);
  const auto along = [&, place = place_of(keys)](std::size_t line) {
    const auto [column, across] = place;
    const double first = cell(line, column);
    return across == 0 ? first : first + across * (cell(line, column + 1) - first);
  };
  const double first = along(row);
  return first + down * (along(row + 1) - first);
}

}  // namespace memprof::traffic
