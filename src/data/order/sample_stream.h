// The endless samples of one split: a pure function of the settings, the data and the position.
// docs/guides/data.md says what each order promises.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/dataset.h"
#include "data/order/data_position.h"
#include "data/order/sample_order.h"

namespace megalith {

class SampleStream {
 public:
  /// Starts at `position`, which may come from a run with other weights, files or sequence length.
  /// A validation or test split must exist (Dataset::has). Refuses training data that is too small,
  /// and a training position from which the order cannot continue.
  SampleStream(const Dataset& dataset, Split split, const DataPosition& position = {});

  /// Some files of a split, in the `stream` order and from its start.
  explicit SampleStream(const OrderSource& source);

  /// Adds the next sample to `batch`.
  void append_next(HostBatch& batch) { order_->append_next(batch, samples_++); }

  /// Skips samples without reading them.
  void skip(int64_t samples);

  /// From now on, skipping moves the cursors of only this share of the files, so that a rank need
  /// not open the files that other ranks read. The rest catch up when a sample is read from them,
  /// and position() has them at their start. Each number of the true position is then the maximum
  /// over the shares.
  void track_only(Share files) { order_->track_only(files); }

  DataPosition position() const;

  /// Those that were read or skipped since the start of the run.
  int64_t consumed_samples() const { return samples_; }

  int64_t seq_length() const { return seq_length_; }

  /// Messages about how the data differs from that of the starting position.
  const std::vector<std::string>& changes() const { return changes_; }

 private:
  int64_t seq_length_;
  uint64_t seed_;
  int64_t samples_ = 0;
  std::vector<std::string> changes_;
  std::unique_ptr<SampleOrder> order_;
};

struct ValidationSet {
  std::string name;
  std::vector<const Corpus*> members;
  int64_t batches = 0;  ///< Global batches in each validation.

  /// Always the same samples, so that the losses of a run can be compared and nothing is saved.
  SampleStream samples(const Dataset& dataset, uint64_t seed) const;
};

inline constexpr size_t kMaxValidationSets = 32;

/// One set for each corpus of a data list, otherwise for each file, or for each folder if there are
/// too many files. Beyond the limit, the sets with the lowest weights are merged. The sets share
/// `evaluation_batches`, with at least one each. Empty if there would be only one set.
std::vector<ValidationSet> validation_sets(const Dataset& dataset, int64_t evaluation_batches);

}  // namespace megalith
