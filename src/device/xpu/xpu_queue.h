// An in-order SYCL queue as a GpuQueue.
#pragma once

#include <exception>
#include <sycl/sycl.hpp>

#include "device/gpu/gpu_queue.h"

namespace megalith {

class XpuQueue final : public GpuQueue {
 public:
  explicit XpuQueue(const sycl::device& device);

  sycl::queue& get() { return queue_; }

  std::unique_ptr<GpuQueue> create_queue() const override;
  std::unique_ptr<GpuEvent> create_event(GpuEvent::Use use) const override;
  Arena::Reserve pinned_memory() const override;
  void copy(const void* from, void* to, int64_t bytes, Direction direction) override;
  void record(GpuEvent& event) noexcept override;
  void wait_for(const GpuEvent& event) noexcept override;
  void synchronize() override;
  void drain() noexcept override;

 private:
  /// Keeps its first error for synchronize().
  template <class Action>
  void attempt(const Action& action) noexcept;

  sycl::queue queue_;
  std::exception_ptr error_;
};

}  // namespace megalith
