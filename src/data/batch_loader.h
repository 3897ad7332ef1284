// The data loader. A thread builds this rank's share of each global batch, two batches ahead.
// Shares are equal, and other ranks' samples are never read. A batch's position has the cursors of
// only this rank's share of the files (see SampleStream::track_only()).
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>

#include "data/batch.h"
#include "data/order/sample_stream.h"

namespace megalith {

class BatchLoader {
 public:
  /// If the micro-batch size does not divide a share, its last micro-batch is smaller.
  /// `iteration` is the number already done, from which a curriculum continues.
  BatchLoader(SampleStream stream, BatchSizes sizes, int64_t data_rank = 0, int64_t iteration = 0);

  /// The next batch, valid until the next call. A failure to read a batch is thrown by the call
  /// that asks for it, and by every later one.
  const GlobalBatch& next();

 private:
  void work(const std::stop_token& stop);
  void fill(GlobalBatch& batch, const std::stop_token& stop);

  SampleStream stream_;
  BatchSizes sizes_;
  int64_t data_rank_;
  int64_t iteration_;  // Of the batch that was filled last.
  std::array<GlobalBatch, 3> ring_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int64_t filled_ = 0;
  int64_t taken_ = 0;
  std::exception_ptr failure_;
  // Last, so that it stops before anything that it uses is destroyed.
  std::jthread thread_;
};

}  // namespace megalith
