// One pass over whole token files, for `eval`: every token but the first of each file is a target
// exactly once, in file order, in samples of seq_length of which a file's last may be shorter.
// Splits, weights and the rule that masks the loss after an eod do not apply.
#pragma once

#include <cstdint>
#include <vector>

#include "data/batch.h"
#include "data/dataset.h"

namespace megalith {

class FullPass {
 public:
  /// Refuses data without a single target.
  FullPass(const Dataset& dataset, int64_t micro_batch_size);

  /// The targets of the whole pass.
  int64_t targets() const { return targets_; }

  /// Replaces `batch` by the next micro-batch; false once there is none.
  bool next(HostBatch& batch);

 private:
  bool append_next(HostBatch& batch);

  const Dataset* dataset_;
  int64_t micro_batch_size_;
  int64_t targets_ = 0;
  size_t corpus_ = 0;
  int64_t token_ = 0;
  int64_t samples_ = 0;
  std::vector<int64_t> text_;
};

}  // namespace megalith
