// A price of one count or two. A simulation asks for millions, so each is read between points of a
// grid, which are priced when they are first needed.
#pragma once

#include <functional>
#include <vector>

namespace memprof::traffic {

class PriceGrid {
 public:
  explicit PriceGrid(std::function<double(double, double)> price) : price_(std::move(price)) {}
  /// 0 for a count of 0.
  double at(double count, double keys = 1);

 private:
  double cell(std::size_t row, std::size_t column);

  std::function<double(double, double)> price_;
  /// Negative where it is not priced yet.
  std::vector<std::vector<double>> cells_;
};

}  // namespace memprof::traffic
