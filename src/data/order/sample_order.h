// The interface of a sample order, and its two implementations.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/dataset.h"

namespace megalith {

class SampleOrder {
 public:
  virtual ~SampleOrder() = default;

  virtual void append_next(HostBatch& batch, int64_t sample_number) = 0;
  virtual void skip(int64_t samples) = 0;

  /// See SampleStream::track_only().
  virtual void track_only(Share /*files*/) {}

  /// Fills in all but the seed and the count of samples.
  virtual void describe(DataPosition& position) const = 0;
};

struct OrderSource {
  const Dataset& dataset;
  Split split;
  std::vector<const Corpus*> members;  ///< Some or all of Dataset::members_of().
  uint64_t seed;
};

/// Both start at `saved`, and append to `changes` how the data differs from when it was saved.
std::unique_ptr<SampleOrder> make_stream_order(const OrderSource& source, const DataPosition& saved,
                                               std::vector<std::string>& changes);
std::unique_ptr<SampleOrder> make_megatron_order(const OrderSource& source,
                                                 const DataPosition& saved,
                                                 std::vector<std::string>& changes);

}  // namespace megalith
