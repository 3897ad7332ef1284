// A model is an ordered list of layers, with a list of values between each and the next. Pipeline
// cuts, recomputation, prefetching and the order of reductions all work on that list.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// A value that one layer hands to the next, as a pipeline stage must know it to receive it.
struct Carried {
  enum class Kind {
    kStream,        ///< The residual stream of the batch's tokens.
    kSourceStream,  ///< That of its source.
    kTable,         ///< fp32, with `rows` of its own.
  };

  Kind kind = Kind::kStream;
  int64_t columns = 0;
  int64_t rows = 0;
};

struct Layer {
  using Forward = std::function<Values(Context&, const Batch&, const Values&)>;

  /// The last layer adds the batch's loss to the context; or gives the logits that generation
  /// needs.
  Forward forward;
  std::vector<Unit*> units;     ///< Whose parameters it uses.
  bool is_block = false;        ///< One of the repeated layers between the embedding and the head.
  std::vector<Carried> inputs;  ///< Of a block. Each must get a gradient.
};

/// Every rank declares the whole list, with its own part of each parameter and no memory for any.
struct Model {
  std::deque<Unit> units;
  std::vector<Layer> layers;

  /// On all ranks together, without padding, and tied parameters once.
  int64_t parameter_count() const;
};

}  // namespace megalith
