// LayerNorm and RMSNorm.
#pragma once

#include "kernels/norm.h"
#include "tape/context.h"

namespace megalith {

struct Normalization {
  NormKind kind = NormKind::kLayer;
  float epsilon = 0;
  Parameter* gain = nullptr;
  Parameter* bias = nullptr;  ///< Optional.
};

Value norm(Context& context, const Value& x, const Normalization& weights);

}  // namespace megalith
