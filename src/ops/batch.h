// A micro-batch on the device. Sequences are packed back to back, with no padding between them.
//
// Ranks that share a micro-batch's tokens take equal runs of it: first over the Ulysses ranks, and
// with sequence parallelism each of those runs again over the tensor-parallel ranks.
#pragma once

#include <memory>
#include <vector>

#include "comm/mesh.h"
#include "data/batch.h"
#include "kernels/attention.h"

namespace megalith {

class AttentionStrategy;

/// Each tensor is int64 with a row for every token, as in HostBatch.
struct Batch {
  // This rank's run over the Ulysses ranks.
  Tensor tokens;
  Tensor labels;
  Tensor positions;
  Tensor token_types;

  // The whole micro-batch, as attention sees it.
  Segments segments;
  Tensor origins;  ///< Only dropout needs them.
  std::shared_ptr<AttentionStrategy> attention;

  Extent stream;  ///< The tokens for which this rank holds the residual stream.
  int64_t samples = 0;
  int64_t real_tokens = 0;            ///< Those before the padding.
  std::vector<Extent> sample_tokens;  ///< Of each sample, in the whole micro-batch.

  std::shared_ptr<const Batch> source;  ///< What an encoder reads, if there is any.
  const HostBatch* host = nullptr;      ///< For ops that pick tokens by their labels.

  /// For multi-token prediction: the batch after one shift_left(), after two, and so on.
  std::vector<Batch> shifted;

  const Batch& shifted_by(int64_t tokens_ahead) const {
    return tokens_ahead == 0 ? *this : shifted.at(tokens_ahead - 1);
  }
};

/// Each token gets the id, label and position of the next in its segment. A segment's last token
/// gets zeros and no label. This comes before ranks share out the tokens, so it needs no messages.
void shift_left(HostBatch& host);

/// Whatever is empty is left out. Tokens that do not divide among the ranks get a last segment of
/// padding, which has no targets. The result refers to `host`.
Batch upload(Device& device, const Mesh& mesh, bool sequence_parallel, const HostBatch& host);

}  // namespace megalith
