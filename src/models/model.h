// A model is an ordered list of layers, with a list of values between each and the next.
// Recomputation works on that list, and so can anything else that needs to cut a model.
#pragma once

#include <functional>
#include <vector>

#include "ops/batch.h"
#include "params/store.h"
#include "tape/context.h"

namespace megalith {

struct Layer {
  std::function<Values(Context&, const Batch&, const Values&)> forward;
  bool is_block = false;  ///< One of the repeated layers between the embedding and the head.
};

/// Which activations a backward pass computes again instead of keeping them.
struct Recomputation {
  enum class Granularity { kNone, kSelective, kFull };
  enum class Method {
    kUniform,  ///< All blocks, in groups of `layers`.
    kBlock,    ///< The first `layers` blocks, one by one.
  };

  Granularity granularity = Granularity::kNone;
  Method method = Method::kUniform;
  int64_t layers = 1;
};

struct Model {
  ParameterStore parameters;
  std::vector<Layer> layers;

  /// Adds the batch's loss to the context; or, for a batch without labels, gives the logits that
  /// follow its last token. The batch must live until the backward pass is over.
  Values forward(Context& context, const Batch& batch,
                 const Recomputation& recomputation = {}) const;
};

}  // namespace megalith
