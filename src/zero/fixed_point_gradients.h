// The gradients of --reproducible-sums. A micro-batch's fp32 gradient has the same bits on any
// rank. It is rounded to 64-bit fixed point at once, and all later sums are of integers, so neither
// the number of ranks nor the order of a collective can change them.
#pragma once

#include <functional>
#include <map>

#include "comm/mesh.h"
#include "params/unit.h"

namespace megalith {

class FixedPointGradients {
 public:
  /// The first range holds the gradient of any healthy step. The last holds any with a finite norm.
  static constexpr int kRanges = 4;

  /// Sees each fp32 gradient before the rounding, which turns non-finite values into zeros.
  using TermObserver = std::function<void(const Unit&, const Tensor&)>;

  struct Step {
    double loss_scale = 1;
    int64_t micro_batches = 1;  ///< On each rank.
    int range = 0;              ///< Each is wider and coarser than the one before.
    Tensor overflow;            ///< This and the next are outputs of ToFixedPoint.
    Tensor non_finite;
    TermObserver observer;  ///< Optional.
  };

  FixedPointGradients(Device& device, const Mesh& mesh) : device_(device), mesh_(mesh) {}

  void begin(const Step& step);

  /// Moves the unit's fp32 gradient, if it has one, into this rank's sum.
  void collect(Unit& unit);

  /// Collects, and hands over that sum: int64, of the whole unit. The next term starts a new one.
  Tensor take(Unit& unit);

  void to_floats(const Tensor& sum, const Tensor& gradient) const;

 private:
  void add(Unit& unit);

  Device& device_;
  const Mesh& mesh_;
  Step step_;
  float scale_ = 1;
  float limit_ = 0;
  std::map<const Unit*, Tensor> sums_;
};

}  // namespace megalith
