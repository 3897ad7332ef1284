// A model is an ordered list of layers, with a list of values between each and the next. Pipeline
// cuts, recomputation, prefetching and the order of reductions all work on that list.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct Layer {
  /// The last layer adds the batch's loss to the context; or, for a batch without labels, gives the
  /// logits that follow its last token.
  std::function<Values(Context&, const Batch&, const Values&)> forward;
  std::vector<Unit*> units;  ///< Whose parameters it uses.
  bool is_block = false;     ///< One of the repeated layers between the embedding and the head.
};

/// Every rank declares the whole list, with its own part of each parameter and no memory for any.
struct Model {
  std::deque<Unit> units;
  std::vector<Layer> layers;
  std::vector<int64_t> widths;  ///< Of the values between two blocks, each with a row per token.

  /// On all ranks together, without padding, and tied parameters once.
  int64_t parameter_count() const;
};

}  // namespace megalith
