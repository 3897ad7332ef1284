// Tensor parallelism a chunk of tokens at a time, so that one chunk's collective overlaps with the
// GEMMs of the others.
//
// Everything between two attention layers treats each token by itself: the output projection, its
// reduction, the residual, the norms, the MLP and the next QKV projection. An op that writes the
// residual stream therefore postpones its work as a step for each chunk (Device::postpone), and one
// that reads the stream takes those steps over and appends its own. The QKV projection runs the
// whole chain. So does the first kernel of any other op, which need not know of it. No sum changes
// its order.
//
// A chunk is a run of this rank's rows of the stream. Under sequence parallelism a GEMM takes that
// run of every rank, packed in the order of the ranks.
#pragma once

#include <functional>

#include "tape/context.h"

namespace megalith {

/// Gives a tensor for each chunk. Call it once for each, in order.
using ChunkSource = std::function<Tensor(int64_t chunk)>;

/// Whether tensor parallelism overlaps its collectives with more than their own layer's weight
/// gradient.
inline bool overlaps_collectives(const Context& context) {
  return context.mesh.tensor.size() > 1 && context.overlap_chunks != 1;
}

/// The number of chunks for a GEMM with this many tokens, unless the pass sets one.
int64_t usual_token_chunks(DeviceKind device, int64_t tokens);

class TokenChunks {
 public:
  /// `rows` are those of this rank's residual stream, or for of_all() those of a GEMM.
  static TokenChunks of_stream(Context& context, int64_t rows) { return {context, rows}; }
  static TokenChunks of_all(Context& context, int64_t rows);

  /// The same on all tensor-parallel ranks. With 1, use the whole tensors instead.
  int64_t count() const { return count_; }
  int64_t stream_rows() const { return rows_; }
  int64_t all_rows() const { return rows_ * ranks_; }

  /// A chunk of a tensor with the stream's rows. A null tensor stays null.
  Tensor in_stream(const Tensor& x, int64_t chunk) const;

  /// A chunk of a tensor with all the tokens, which may be a copy.
  Tensor read(const Tensor& all, int64_t chunk) const;

  /// Lets `fill` write such a chunk, and returns it.
  Tensor write(const Tensor& all, int64_t chunk,
               const std::function<void(const Tensor&)>& fill) const;

  /// gather_tokens() by chunks. It takes over the work that is postponed for the stream.
  ChunkSource gather(const Tensor& stream) const;

  /// reduce_tokens() by chunks into `stream`, as postponed work. `fill` writes a chunk's partial
  /// result, and `finish` may then change its rows of the stream.
  using Step = std::function<void(int64_t chunk, const Tensor& rows)>;
  void reduce(const Tensor& stream, Step fill, Step finish) const;

 private:
  TokenChunks(Context& context, int64_t rows);

  Tensor empty_chunk(const Tensor& like, int64_t chunk) const;
  Tensor by_rank(const Tensor& all, int64_t chunk) const;

  Context* context_;
  int64_t rows_;
  int64_t ranks_;  // The number of ranks that split the stream.
  int64_t count_;
};

}  // namespace megalith
