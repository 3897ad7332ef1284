// The layouts and micro-batch sizes that `plan --search` tries, each with its flags.
#pragma once

#include <vector>

#include "data/batch_sizes.h"
#include "plan/search.h"

namespace megalith {

/// Training accepts all of them. Refuses a number of ranks that leaves none.
std::vector<Choice> layout_choices(const ModelSettings& model, const BatchSizes& batch,
                                   int64_t ranks);

}  // namespace megalith
