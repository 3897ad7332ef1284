// A micro-batch on the device. Sequences are packed back to back, with no padding between them.
//
// Each context-parallel rank holds a part of every sample. The Ulysses ranks take equal runs of
// that part, and with sequence parallelism the tensor-parallel ranks split each of those runs
// again.
#pragma once

#include <memory>
#include <vector>

#include "comm/mesh.h"
#include "data/batch.h"
#include "kernels/attention.h"
#include "ops/parallel/context_split.h"

namespace megalith {

class AttentionStrategy;

/// Each tensor is int64 with a row for every token, as in HostBatch.
struct Batch {
  // This Ulysses rank's tokens.
  Tensor tokens;
  Tensor labels;
  Tensor positions;
  Tensor token_types;

  // This context-parallel rank's part, as attention sees it.
  Segments segments;
  Tensor origins;  ///< Only dropout needs them.
  std::shared_ptr<AttentionStrategy> attention;

  Extent stream;  ///< The tokens of that part for which this rank holds the residual stream.
  int64_t real_tokens = 0;  ///< The tokens of that part that are not padding.

  // The whole micro-batch.
  int64_t samples = 0;
  std::shared_ptr<const ContextSplit> split;
  Segments whole_segments;  ///< Of the rows that scatter_columns() gives.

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

/// Fields that are empty on the host get no tensor. If the tokens do not divide among the ranks,
/// each part gets a last segment of padding, which has no targets. The result refers to `mesh` and
/// `host`.
Batch upload(Device& device, Mesh& mesh, bool sequence_parallel, const HostBatch& host);

}  // namespace megalith
