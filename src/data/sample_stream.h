// The endless samples of one split, in the `stream` order: a pure function of the seed, the data
// and the position. docs/data.md says what the order promises.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/blend.h"
#include "data/corpus_stream.h"
#include "data/data_position.h"
#include "data/dataset.h"

namespace megalith {

class SampleStream {
 public:
  /// Starts at `position`, which may come from a run with other weights, files or sequence length.
  /// A validation or test split must exist (Dataset::has). Refuses training data that is too
  /// small, and a training position whose files or split have changed.
  SampleStream(const Dataset& dataset, Split split, const DataPosition& position = {});

  /// Adds the next sample to `batch`.
  void append_next(HostBatch& batch);

  /// Passes over samples without reading them.
  void skip(int64_t samples);

  DataPosition position() const;

  /// Those that were read or skipped since the start of the run.
  int64_t consumed_samples() const { return position_.samples; }

  /// Lines for the user about how the data differs from that of the starting position.
  const std::vector<std::string>& changes() const { return changes_; }

 private:
  const Dataset* dataset_;
  std::vector<std::string> changes_;
  // Lists the corpora of the blend first. Their counters live in streams_ and blend_.
  DataPosition position_;
  std::vector<CorpusStream> streams_;
  Blend blend_;
  std::vector<int64_t> text_;
};

}  // namespace megalith
