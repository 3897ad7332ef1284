// Parameters that are used together, such as a block's, laid out in one flat buffer. A unit is what
// ZeRO gathers and reduces in one message, and what an optimizer takes in one pass.
#pragma once

#include <deque>

#include "params/fp8_weights.h"
#include "params/parameter.h"

namespace megalith {

class Group;
class Mesh;

/// Only training needs gradients, and master weights beside 16-bit ones.
enum class Purpose { kTraining, kInference };

/// A new [1, size] tensor of zeros.
Tensor flat_zeros(Device& device, DType type, int64_t size);

class Unit {
 public:
  static constexpr int64_t kAlignment = 128;  ///< Of each parameter, in elements.

  Unit() = default;
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  /// The parameter keeps its address.
  Parameter* add(ParameterSpec spec);

  const std::deque<Parameter>& parameters() const { return parameters_; }

  /// Elements, with the padding between parameters; those that decay come first.
  int64_t size() const { return decayed_size_ + undecayed_size_; }
  int64_t decayed_size() const { return decayed_size_; }

  /// Lets the unit take a gradient buffer of `size` elements from the device when it needs one.
  void accept_gradients(Device& device, int64_t size);

  /// The fp32 buffer in which the gradients accumulate.
  const Tensor& gradient();

  /// Whether that buffer exists.
  bool has_gradient() const { return static_cast<bool>(gradient_); }

  /// Returns that buffer, with zeros for parameters that got no gradient. The next gradient starts
  /// a new sum: in the same buffer if `keep`, or else in one that is allocated then.
  Tensor finish_gradient(bool keep);

  /// In the compute type. They are here only while the unit's layer runs (zero/weights.h).
  Tensor weights;
  Fp8Weights fp8_weights;

  /// If so, each expert-parallel rank has different parameters in this unit.
  bool holds_experts = false;

  ParameterRole role = ParameterRole::kTrained;  ///< Of all its parameters.
  UpdateRule rule;                               ///< Likewise.

 private:
  std::deque<Parameter> parameters_;
  int64_t decayed_size_ = 0;
  int64_t undecayed_size_ = 0;
  Device* device_ = nullptr;
  int64_t gradient_size_ = 0;
  Tensor gradient_;
};

/// The ranks over which ZeRO shards this unit: all that hold the same parameters in it, or with
/// hybrid sharding the nearest of them.
Group& shard_group_of(Mesh& mesh, const Unit& unit);

/// The ranks that hold the same shard of it. There are several only with hybrid sharding.
Group& shard_copies_of(Mesh& mesh, const Unit& unit);

}  // namespace megalith
