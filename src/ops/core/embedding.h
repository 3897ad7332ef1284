// Token ids to vectors in the residual stream.
#pragma once

#include <optional>

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct EmbeddingTables {
  /// [vocabulary, hidden], split by rows over the tensor-parallel ranks.
  Parameter* token_table = nullptr;
  Parameter* positions = nullptr;     ///< Optional [positions, hidden], whole on every rank.
  Parameter* types = nullptr;         ///< Optional [token types, hidden], likewise.
  int64_t first_position = 0;         ///< The row of position 0; BART never uses the first two.
  std::optional<int64_t> padding_id;  ///< Looking it up gives no gradient, as in PyTorch.
  /// As in RoBERTa: a padding token has the row before the first position's, and is not counted.
  bool skips_padding = false;
};

Value embed(Context& context, const Batch& batch, const EmbeddingTables& tables);

/// The ids whose rows this rank has in a table. Any padding comes after them.
Extent ids_of(const Parameter& table);

}  // namespace megalith
