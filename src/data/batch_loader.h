// Builds global batches on a thread of its own, two ahead of the one in use.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>

#include "data/batch.h"
#include "data/sample_stream.h"

namespace megalith {

class BatchLoader {
 public:
  /// Sizes are in samples. If they do not divide, the last micro-batch is smaller.
  BatchLoader(SampleStream stream, int64_t global_batch_size, int64_t micro_batch_size);

  /// The next batch, valid until the next call. A failure to read a batch is thrown by the call
  /// that asks for it, and by every later one.
  const GlobalBatch& next();

 private:
  void work(const std::stop_token& stop);
  void fill(GlobalBatch& batch, const std::stop_token& stop);

  SampleStream stream_;
  int64_t global_batch_size_;
  int64_t micro_batch_size_;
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
