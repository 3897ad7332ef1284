// One pass over entire token files in file order, for `eval`. Splits and weights do not apply.
// Micro-batches are distributed round-robin over the data-parallel ranks.
//
// For GPT, every token but the first of each file is a target exactly once, in samples of
// seq_length of which a file's last may be shorter; the rule that masks the loss after an EOD token
// does not apply. For the other objectives each passage is one sample, with noise that depends only
// on the seed and the passage. Conversations fill samples whole and in order, with the targets of
// their loss mask.
#pragma once

#include <cstdint>
#include <vector>

#include "data/batch.h"
#include "data/dataset.h"
#include "data/objectives/passages.h"

namespace megalith {

class FullPass {
 public:
  /// Refuses data without a single target.
  FullPass(const Dataset& dataset, int64_t micro_batch_size, int64_t data_ranks = 1,
           int64_t data_rank = 0);

  /// The targets of the whole pass, on all ranks.
  int64_t targets() const { return targets_; }

  /// Replaces `batch` by this rank's next micro-batch; false once no rank has one. Ranks must make
  /// equally many passes, so one that is left out of the last round gets idle_micro_batch().
  bool next(HostBatch& batch);

 private:
  struct Place {
    size_t corpus = 0;
    int64_t next = 0;                   // A token of packed text, a conversation, or a document.
    std::vector<Passage> waiting;       // Last first.
    std::vector<Extent> conversations;  // Of the waiting sample.
    int64_t samples = 0;
  };

  int64_t count_targets();
  bool find_sample();
  void cut_more(const Corpus& corpus);
  void gather_conversations(const TokenFile& file);
  void take_conversations(HostBatch* batch);
  void take_sample(HostBatch* batch);
  Passages passages_of(const TokenFile& file) const;

  const Dataset* dataset_;
  int64_t micro_batch_size_;
  int64_t data_ranks_;
  int64_t data_rank_;
  Place place_;
  int64_t targets_;
};

}  // namespace megalith
