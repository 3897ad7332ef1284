#include "data/batch_loader.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace megalith {

BatchLoader::BatchLoader(SampleStream stream, int64_t global_batch_size, int64_t micro_batch_size)
    : stream_(std::move(stream)),
      global_batch_size_(global_batch_size),
      micro_batch_size_(micro_batch_size),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

const GlobalBatch& BatchLoader::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return filled_ > taken_ || failure_; });
  if (filled_ == taken_) std::rethrow_exception(failure_);
  const GlobalBatch& batch = ring_[taken_++ % ring_.size()];
  changed_.notify_all();
  return batch;
}

void BatchLoader::work(const std::stop_token& stop) {
  // One place of the ring belongs to the batch that was taken last.
  const auto has_room = [&] { return filled_ - taken_ < std::ssize(ring_) - 1; };
  std::unique_lock lock(mutex_);
  while (!failure_ && changed_.wait(lock, stop, has_room) && !stop.stop_requested()) {
    GlobalBatch& batch = ring_[filled_ % ring_.size()];
    lock.unlock();
    try {
      fill(batch, stop);
      lock.lock();
      ++filled_;
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }
}

void BatchLoader::fill(GlobalBatch& batch, const std::stop_token& stop) {
  batch.micro_batches.resize(divide_up(global_batch_size_, micro_batch_size_));
  batch.samples = batch.tokens = batch.targets = 0;
  for (HostBatch& micro_batch : batch.micro_batches) {
    micro_batch.clear();
    const int64_t end = std::min(batch.samples + micro_batch_size_, global_batch_size_);
    for (; batch.samples < end; ++batch.samples) {
      if (stop.stop_requested()) return;
      stream_.append_next(micro_batch);
    }
    batch.tokens += std::ssize(micro_batch.tokens);
    batch.targets += micro_batch.targets;
  }
  batch.position = stream_.position();
}

}  // namespace megalith
