// Token ids to vectors.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct Embeddings {
  Parameter* words = nullptr;      ///< [vocabulary, hidden]
  Parameter* positions = nullptr;  ///< Optional [positions, hidden].
};

Value embed(Context& context, const Batch& batch, const Embeddings& tables);

}  // namespace megalith
