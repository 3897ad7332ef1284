// Finds the first layer that went wrong in a step, from the norms of all layers. A fault spreads
// forwards through the outputs and backwards through the gradients, so it lies where they first
// stop being finite, or else where they grow the most from one layer to the next.
#pragma once

#include <span>

#include "monitor/layer_records.h"

namespace megalith {

/// `usual` has the norms of an earlier, ordinary step, or no layers if there is none.
LayerFault find_layer_fault(std::span<const LayerNorms> layers, const LayerNormsRecord& usual,
                            double loss, bool is_loss_spike);

}  // namespace megalith
