// Scaled dot-product attention among the tokens of a batch, or from them to an encoder's.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/attention/heads.h"
#include "ops/core/dropout.h"

namespace megalith {

/// One attention layer of a model.
struct AttentionSite {
  Heads heads;             ///< This tensor-parallel rank's heads.
  int64_t first_head = 0;  ///< The number of the first of them in the whole model.
  DropoutSite dropout;
  int64_t id = 0;  ///< Unique in the model.
  AttentionMask mask;
  float scale = 1;        ///< The factor on q · k.
  bool is_cross = false;  ///< The keys and values have a row for each token of the batch's source.
  float cap = 0;          ///< The soft cap on the scores, if it is not 0.
  int64_t alibi_heads = 0;     ///< With ALiBi, the layer's heads on all ranks.
  Parameter* sinks = nullptr;  ///< Optional [1, heads].
  int64_t first_logit = 0;     ///< Where the layer's heads start in Losses::largest_logits.
};

/// The states of a recurrent op between batches. Its first segment starts from `before`, and its
/// last segment leaves its state in `after`. Either may be null. The states' gradients go back
/// through the same values.
struct Carry {
  std::shared_ptr<Value> before;
  std::shared_ptr<Value> after;
};

/// A segment of a batch that continues a sequence of its own, as in batched generation.
struct ContinuedSequence {
  Extent rows;
  Segments segments;  ///< Of those rows alone.
  std::shared_ptr<AttentionStrategy> strategy;
};

/// Where a batch's queries find their keys and values. By default the batch has them all, and one
/// kernel runs. The KV cache and FPDT also bring in those of earlier batches, and context
/// parallelism those of other ranks.
class AttentionStrategy {
 public:
  virtual ~AttentionStrategy() = default;

  /// Fills `operands.out` and `operands.lse`, or replaces them.
  virtual void forward(Device& device, const AttentionSite& /*site*/, AttentionOperands& operands) {
    launch(device, Attention{operands});
  }

  virtual void backward(Device& device, const AttentionSite& /*site*/,
                        const AttentionBackward& kernel) {
    launch(device, kernel);
  }

  /// The states of the recurrent op that has this parameter.
  virtual Carry carry(const Parameter* /*owner*/) { return {}; }

  /// If there are any, they cover the batch, and recurrent ops take each with its own strategy.
  virtual std::span<const ContinuedSequence> sequences() const { return {}; }
};

struct AttentionInput {
  Value value;
  Projection holds;
};

/// The inputs together hold the queries, keys and values once each, fused in any way. `bias` is
/// that of relative_bias(), or has no tensor.
Value attention(Context& context, const Batch& batch, const AttentionSite& site,
                std::vector<AttentionInput> inputs, const Value& bias = {});

/// The same with separate inputs, where the values' heads may have another size than the site's, as
/// in multi-head latent attention. The kernels have one size, so the smaller heads are padded.
Value attention(Context& context, const Batch& batch, const AttentionSite& site, const Value& q,
                const Value& k, const Value& v);

}  // namespace megalith
