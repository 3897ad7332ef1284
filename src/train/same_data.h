// The check that all ranks see the same data, which hosts may have in different copies.
#pragma once

#include "comm/world.h"
#include "data/dataset.h"

namespace megalith {

/// Every rank calls it. It compares the files' fingerprints, weights and order, and the tokenizers.
void require_same_data(World& world, const Dataset& dataset);

}  // namespace megalith
