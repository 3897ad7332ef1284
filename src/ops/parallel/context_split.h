// How the context-parallel ranks share the tokens of a micro-batch.
//
// With n ranks, each sample is cut into 2n chunks of near-equal length, and rank i holds chunks i
// and 2n - 1 - i. Under a causal mask every rank then has the same number of scores. A rank's rows
// are its chunks in the order of the micro-batch. A single rank holds whole samples.
#pragma once

#include <vector>

#include "base/share.h"
#include "data/batch.h"

namespace megalith {

/// The part of a segment that lies in one chunk.
struct ContextPiece {
  int64_t segment = 0;
  Extent rows;
  int64_t position = 0;  ///< Of its first token in the sample.
};

/// The part of a sample that this rank holds, which may be empty.
struct SampleRows {
  Extent rows;
  int64_t length = 0;  ///< Of the whole sample.
};

class ContextSplit {
 public:
  ContextSplit(const PackedTokens& host, Share share);

  /// Of all ranks together.
  int64_t all_tokens() const { return all_tokens_; }
  int64_t own_tokens() const { return parts_[rank_].rows; }
  int64_t most_tokens() const;

  /// Whether all ranks have the same number of tokens, and `parts` divides it.
  bool divides_into(int64_t parts) const;

  /// Runs of the micro-batch's tokens, none of which is empty.
  const std::vector<Extent>& chunks(int64_t rank) const { return parts_[rank].chunks; }
  const std::vector<ContextPiece>& pieces(int64_t rank) const { return parts_[rank].pieces; }
  const std::vector<SampleRows>& samples() const { return samples_; }

  /// This rank's part of `values`, which has `width` for each token of the micro-batch or is empty.
  std::vector<int64_t> own(const std::vector<int64_t>& values, int64_t width = 1) const;

  /// The boundaries of this rank's pieces, like PackedTokens::offsets.
  std::vector<int64_t> own_offsets() const;

 private:
  struct Part {
    std::vector<Extent> chunks;
    std::vector<ContextPiece> pieces;
    int64_t rows = 0;

    void add(const PackedTokens& host, const Extent& chunk);
  };

  int64_t rank_;
  int64_t all_tokens_;
  std::vector<Part> parts_;
  std::vector<SampleRows> samples_;
};

}  // namespace megalith
