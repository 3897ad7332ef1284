// The layouts and micro-batch sizes that `plan --search` tries, each with its flags.
#pragma once

#include <vector>

#include "data/order/batch_sizes.h"
#include "engine/engine.h"
#include "plan/search.h"

namespace megalith {

/// Training accepts each in place of the engine's own. Refuses a number of ranks that leaves none.
std::vector<Choice> layout_choices(const EngineSettings& engine, const BatchSizes& batch,
                                   int64_t ranks);

}  // namespace megalith
