#include "data/batch_loader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {

BatchLoader::BatchLoader(SampleStream stream, BatchSizes sizes, int64_t data_rank,
                         int64_t iteration)
    : stream_(std::move(stream)),
      sizes_(std::move(sizes)),
      data_rank_(data_rank),
      iteration_(iteration),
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
  stream_.track_only({data_rank_, sizes_.data_ranks});
  // One slot of the ring holds the batch that is in use.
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
  batch.samples = sizes_.after(stream_.consumed_samples());
  expect(batch.samples % sizes_.data_ranks == 0, "the ranks have equal shares of a batch");
  const int64_t share = batch.samples / sizes_.data_ranks;
  batch.micro_batches.resize(divide_up(share, sizes_.micro));
  const std::optional<Curriculum>& curriculum = sizes_.curriculum;
  ++iteration_;
  if (curriculum) batch.curriculum_length = curriculum->length_at(iteration_);
  batch.tokens =
      batch.samples * (curriculum ? curriculum->tokens_at(iteration_) : stream_.seq_length());
  batch.targets = 0;
  // Each rank in turn takes this many consecutive samples.
  const int64_t turn = sizes_.is_round_robin ? sizes_.micro : share;
  int64_t taken = 0;
  for (HostBatch& micro_batch : batch.micro_batches) {
    micro_batch.clear();
    if (taken % turn == 0) stream_.skip(data_rank_ * turn);
    for (const int64_t end = std::min(taken + sizes_.micro, share); taken < end; ++taken) {
      if (stop.stop_requested()) return;
      stream_.append_next(micro_batch);
    }
    if (taken % turn == 0) stream_.skip((sizes_.data_ranks - 1 - data_rank_) * turn);
    if (curriculum) curriculum->apply(iteration_, micro_batch);
    batch.targets += micro_batch.targets;
  }
  batch.position = stream_.position();
}

}  // namespace megalith
