// What the engine needs of a vendor's runtime: in-order queues (CUDA's streams) and events.
#pragma once

#include <memory>

#include "device/arena.h"

namespace megalith {

/// A point in a queue. It counts as passed until it is first recorded, and may be recorded again or
/// destroyed at any time.
class GpuEvent {
 public:
  enum Use { kForOrder, kForTiming };

  virtual ~GpuEvent() = default;

  /// Blocks the host until the queue has passed it.
  virtual void synchronize() = 0;

  /// Both events are for timing, and have been passed.
  virtual double seconds_since(const GpuEvent& start) const = 0;
};

/// A queue that fails is broken for good. So the functions that cannot throw leave their errors to
/// the next one that waits for the GPU.
class GpuQueue {
 public:
  enum Direction { kToHost, kToDevice };

  virtual ~GpuQueue() = default;

  /// Another queue of the same GPU, whose work may overlap with this one's.
  virtual std::unique_ptr<GpuQueue> create_queue() const = 0;
  virtual std::unique_ptr<GpuEvent> create_event(GpuEvent::Use use) const = 0;

  /// The source of pinned host memory, which may outlive the queue.
  virtual Arena::Reserve pinned_memory() const = 0;

  virtual void copy(const void* from, void* to, int64_t bytes, Direction direction) = 0;

  /// Places the event after the work that is queued so far.
  virtual void record(GpuEvent& event) noexcept = 0;

  /// Later work waits for the event as it is recorded now. The host does not.
  virtual void wait_for(const GpuEvent& event) noexcept = 0;

  /// Blocks the host until all queued work is done.
  virtual void synchronize() = 0;

  /// Like synchronize(), but it reports no error, so destructors can call it.
  virtual void drain() noexcept = 0;
};

/// Throws the error for host memory that cannot be pinned.
[[noreturn]] void fail_to_pin(int64_t bytes);

}  // namespace megalith
