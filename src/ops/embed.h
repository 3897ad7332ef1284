// Token ids to vectors in the residual stream.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct Embeddings {
  Parameter* words = nullptr;      ///< [vocabulary, hidden], split by rows along the tensor axis.
  Parameter* positions = nullptr;  ///< Optional [positions, hidden], whole on every rank.
};

Value embed(Context& context, const Batch& batch, const Embeddings& tables);

/// The ids whose rows this rank has in a table. Any padding comes after them.
Extent ids_of(const Parameter& table);

}  // namespace megalith
