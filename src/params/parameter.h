// One trainable tensor. Ops hold it by pointer and ask for its value when they run, so its storage
// may change between a forward and a backward pass.
#pragma once

#include <string>
#include <utility>

#include "kernels/launch.h"
#include "params/placement.h"

namespace megalith {

/// Start values: normal around 0 if there is a deviation, or else a constant.
struct StartValues {
  float deviation = 0;
  float constant = 0;
};

struct ParameterSpec {
  std::string name;
  Placement placement;
  StartValues start;
  bool decays = false;
};

class Parameter {
 public:
  explicit Parameter(ParameterSpec spec) : spec_(std::move(spec)) {}

  const ParameterSpec& spec() const { return spec_; }

  /// The weights in the compute type.
  const Tensor& value() const { return value_; }

  /// Where the next term of the fp32 gradient goes: the first of a step overwrites, the rest add.
  Destination gradient() {
    return {gradient_, std::exchange(has_gradient_, true) ? Write::kAdd : Write::kOverwrite};
  }

  /// This parameter's part of a flat buffer that is laid out like its unit's.
  Tensor within(const Tensor& flat) const { return flat.view(spec_.placement.local, offset_); }

 private:
  friend class Unit;

  ParameterSpec spec_;
  int64_t offset_ = 0;
  Tensor value_;
  Tensor gradient_;
  bool has_gradient_ = false;
};

/// For a parameter that a model may not have: no tensor then.
inline Tensor value_of(const Parameter* optional) {
  return optional != nullptr ? optional->value() : Tensor();
}

inline Destination gradient_of(Parameter* optional) {
  return optional != nullptr ? optional->gradient() : Destination();
}

}  // namespace megalith
