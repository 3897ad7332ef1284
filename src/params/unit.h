// Parameters that are used together, such as a block's, in flat buffers: fp32 master weights, the
// weights in the compute type, and fp32 gradients. An optimizer takes a unit in one pass.
#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "params/parameter.h"

namespace megalith {

/// Only training needs gradients, and master weights beside 16-bit ones.
enum class Purpose { kTraining, kInference };

class Unit {
 public:
  /// The parameter keeps its address. It has no memory until allocate().
  Parameter* add(ParameterSpec spec);

  const std::deque<Parameter>& parameters() const { return parameters_; }

  /// Elements in each flat buffer, with padding; those that decay come first.
  int64_t size() const { return decayed_size_ + undecayed_size_; }
  int64_t decayed_size() const { return decayed_size_; }

  /// Takes the buffers from the device, filled with zeros.
  void allocate(Device& device, DType type, Purpose purpose);

  /// A new fp32 buffer of zeros with this unit's layout.
  Tensor zeros(Device& device) const;

  /// Gives every parameter its start values, which depend on the seed and its name alone.
  void initialise(Device& device, uint64_t seed);

  /// Brings the 16-bit weights up to date after the master weights were set from outside.
  void round_weights(Device& device) const;

  /// Ends a step's backward passes: what got no gradient gets zeros, and the next term overwrites.
  void finish_gradients(Device& device);

  /// The parameters' parts of a buffer with this unit's layout, named `<parameter><suffix>`.
  void list(const Tensor& flat, std::string_view suffix, std::vector<PlacedTensor>& out) const;

  /// The most precise weights that are kept.
  const Tensor& master() const { return master_; }
  /// The weights in the compute type, if that is another.
  const Tensor& rounded() const { return rounded_; }
  const Tensor& gradient() const { return gradient_; }

 private:
  std::deque<Parameter> parameters_;
  int64_t decayed_size_ = 0;
  int64_t undecayed_size_ = 0;
  Tensor master_;
  Tensor rounded_;
  Tensor gradient_;
};

}  // namespace megalith
