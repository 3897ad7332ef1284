// The output projection onto the vocabulary, which is split over the tensor-parallel ranks. None of
// these functions records a backward pass. A `cap` of 0 means no soft cap.
#pragma once

#include "ops/core/gemms.h"

namespace megalith {

/// x · transpose(weight) + bias, soft-capped. The bias is optional, and has the type of `logits`.
void write_logits(Device& device, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  float cap, const Tensor& logits);

/// The fp32 logits of this rank's first ids, as many as `logits` has columns. With a cap, that
/// tensor must be contiguous.
void write_own_logits(Device& device, const Tensor& x, const LinearWeights& head, float cap,
                      const Tensor& logits);

/// fp32 [rows of x, vocabulary], on all tensor-parallel ranks.
Value vocabulary_logits(Context& context, const Tensor& x, const LinearWeights& head,
                        float cap = 0);

/// What a softmax needs to know of each rank's logits: a LogitSummary for each row, rank after
/// rank. `ids` are those of this rank's logits.
Tensor gather_logit_summaries(Context& context, const Tensor& logits, const Extent& ids,
                              const Tensor& labels);

}  // namespace megalith
