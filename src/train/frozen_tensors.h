// What a run's checkpoints hold of its frozen parameters beyond what training needs: the fp32
// values that 16-bit weights were rounded from, and the optimizer state from before they were
// frozen. Both are kept in host memory, so that a later job can unfreeze the parameters without any
// loss.
#pragma once

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "train/job.h"

namespace megalith {

class FrozenTensors {
 public:
  /// Reads the boxes that this rank owns from what the job starts with.
  void load(const Job& job, const Weights& weights);

  const std::vector<PlacedTensor>& weights() const { return weights_; }
  const std::vector<PlacedTensor>& optimizer_state() const { return optimizer_state_; }
  /// The owned weights that weights() does not replace.
  std::vector<PlacedTensor> other_weights(const Weights& weights) const;

 private:
  PlacedTensor read(const TensorSource& source, const std::string& name, const Placement& box);

  CpuDevice host_{1};
  std::vector<PlacedTensor> weights_;
  std::vector<PlacedTensor> optimizer_state_;
  std::set<std::tuple<std::string, int64_t, int64_t>> replaced_;  // By name, row and column.
};

}  // namespace megalith
