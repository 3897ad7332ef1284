// One pass over whole token files, for `eval`: every token but the first of each file is a target
// exactly once, in file order, in samples of seq_length of which a file's last may be shorter.
// Splits, weights and the rule that masks the loss after an eod do not apply.
// Micro-batches are dealt to the data ranks in turn.
#pragma once

#include <cstdint>
#include <vector>

#include "data/batch.h"
#include "data/dataset.h"

namespace megalith {

class FullPass {
 public:
  /// Refuses data without a single target.
  FullPass(const Dataset& dataset, int64_t micro_batch_size, int64_t data_ranks = 1,
           int64_t data_rank = 0);

  /// The targets of the whole pass, on all ranks.
  int64_t targets() const { return targets_; }

  /// Replaces `batch` by this rank's next micro-batch; false once no rank has one. Ranks must make
  /// equally many passes, so one that is left out of the last round gets a token without a target.
  bool next(HostBatch& batch);

 private:
  /// The length of the sample at the current place, moving on to the next file if need be. 0 at the
  /// end.
  int64_t find_sample();
  void append_sample(int64_t length, HostBatch& batch);

  const Dataset* dataset_;
  int64_t micro_batch_size_;
  int64_t data_ranks_;
  int64_t data_rank_;
  int64_t targets_ = 0;
  size_t corpus_ = 0;
  int64_t token_ = 0;
  int64_t samples_ = 0;
  std::vector<int64_t> text_;
};

}  // namespace megalith
