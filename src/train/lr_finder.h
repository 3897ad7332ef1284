// The learning rate finder of ALCF's Megatron-DeepSpeed. It follows the smoothed loss while the
// learning rate grows, and writes the curve as a table and as a plot.
#pragma once

#include <vector>

#include "train/job.h"

namespace megalith {

class LrFinder {
 public:
  /// Claims the two files. All ranks call it together, and only the first one writes.
  LrFinder(World& world, const Job& job);

  /// Returns the iteration at which the sweep ends, which is this one if the run has diverged.
  int64_t add(const IterationRecord& record, const Progress& progress);
  /// Writes the files, and prints the suggested learning rate. All ranks call it together.
  void finish() const;

 private:
  struct Point {
    double learning_rate = 0;
    double loss = 0;
  };

  const Point& lowest() const;
  std::string plot() const;

  World& world_;
  Path table_;
  Path plot_;
  int64_t schedule_start_;
  int64_t last_iteration_;
  double moving_average_ = 0;
  std::vector<Point> points_;
};

}  // namespace megalith
