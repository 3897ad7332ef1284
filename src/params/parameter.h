// One tensor of a model. Ops hold it by pointer and ask for its value when they run, because its
// storage may come and go between a forward and a backward pass.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "kernels/launch.h"
#include "params/placement.h"

namespace megalith {

class Unit;

enum class ParameterRole {
  kTrained,
  kFrozen,  ///< It has no gradient, no master weights and no optimizer state.
  kState,   ///< Likewise, but in fp32, and changed between steps by a rule of its own.
};

/// How the optimizer's update of a parameter differs from the run's.
struct UpdateRule {
  bool has_decoupled_lr = false;
  double lr_scale = 1;
  double epsilon_scale = 1;            ///< It scales Adam's epsilon.
  std::optional<double> weight_decay;  ///< Unlike the run's, it applies to vectors too.
  int64_t missed_updates = 0;          ///< Those while it was frozen. Bias correction omits them.

  auto operator<=>(const UpdateRule&) const = default;
};

/// Normal values around 0 if there is a standard deviation, or else a constant.
struct Initializer {
  float stddev = 0;
  float constant = 0;
};

struct ParameterSpec {
  std::string name;
  Placement placement;
  Initializer init;
  bool decays = false;
  bool is_table = false;  ///< A row for each token, position or expert. Muon leaves these to Adam.
};

/// Returns a parameter's rule, or nullopt to freeze it.
using UpdateRules = std::function<std::optional<UpdateRule>(const ParameterSpec&)>;

class Parameter {
 public:
  Parameter(Unit& unit, ParameterSpec spec, int64_t offset_in_group)
      : unit_(&unit), spec_(std::move(spec)), offset_in_group_(offset_in_group) {}

  const ParameterSpec& spec() const { return spec_; }
  Unit& unit() const { return *unit_; }

  /// The weights in the compute type.
  Tensor value() const;

  bool is_trained() const;

  /// Where the next term of the fp32 gradient goes: the first overwrites, and the rest add. There
  /// is no tensor unless the parameter is trained.
  Destination gradient();

  /// Whether it has ever had a gradient on this rank.
  bool was_used() const { return was_used_; }

  /// Where it starts in a flat buffer of its unit.
  int64_t offset() const;

  Tensor within(const Tensor& flat) const { return flat.view(spec_.placement.local, offset()); }

 private:
  friend class ParameterStack;
  friend class Unit;

  Unit* unit_;
  ParameterSpec spec_;
  int64_t offset_in_group_;  // Among the unit's parameters that decay, or among those that do not.
  bool has_gradient_ = false;
  bool was_used_ = false;
};

/// For a parameter that a model may not have. The tensor is empty if the pointer is null.
inline Tensor value_of(const Parameter* optional) {
  return optional != nullptr ? optional->value() : Tensor();
}

inline Destination gradient_of(Parameter* optional) {
  return optional != nullptr ? optional->gradient() : Destination();
}

}  // namespace megalith
