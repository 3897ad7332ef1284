#include "params/parameter.h"

#include "params/unit.h"

namespace megalith {

Tensor Parameter::value() const { return within(unit_->weights); }

bool Parameter::is_trained() const { return unit_->role == ParameterRole::kTrained; }

Destination Parameter::gradient() {
  if (!is_trained()) return {};
  was_used_ = true;
  return {within(unit_->gradient()),
          std::exchange(has_gradient_, true) ? Write::kAdd : Write::kOverwrite};
}

int64_t Parameter::offset() const {
  return offset_in_group_ + (spec_.decays ? 0 : unit_->decayed_size());
}

}  // namespace megalith
