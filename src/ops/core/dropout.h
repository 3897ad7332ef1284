// Dropout, as a site in a model and as an op of its own.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// One place in a model where values are dropped.
struct DropoutSite {
  float probability = 0;
  RandomStream stream;

  /// For this rank's tokens of the residual stream. There is no mask outside training.
  DropoutMask mask(const Context& context, const Batch& batch) const {
    if (!context.is_training()) return {};
    return {probability, stream, batch.origins.row_range(batch.stream.first, batch.stream.count)};
  }
};

Value dropout(Context& context, const Value& x, const DropoutMask& mask);

/// The masked copy of a tensor, or the tensor itself when there is no mask. With a mask it can
/// also sum the copy over the tokens.
Tensor masked(Device& device, const Tensor& x, const DropoutMask& mask,
              const Destination& bias_gradient = {});

}  // namespace megalith
