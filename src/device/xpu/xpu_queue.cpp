#include "device/xpu/xpu_queue.h"

#include <optional>

#include "base/error.h"

namespace megalith {
namespace {

class XpuEvent final : public GpuEvent {
 public:
  explicit XpuEvent(Use purpose) : use(purpose) {}

  void synchronize() override {
    if (recorded) recorded->wait_and_throw();
  }

  double seconds_since(const GpuEvent& start) const override {
    return 1e-9 *
           static_cast<double>(nanoseconds() - static_cast<const XpuEvent&>(start).nanoseconds());
  }

  Use use;
  std::optional<sycl::event> recorded;

 private:
  int64_t nanoseconds() const {
    return static_cast<int64_t>(
        recorded.value().get_profiling_info<sycl::info::event_profiling::command_end>());
  }
};

void throw_first(const sycl::exception_list& errors) {
  for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
}

/// Profiling slows every launch, so only a device without timestamps on demand gets it.
sycl::property_list queue_properties(const sycl::device& device) {
  using namespace sycl::property::queue;
  if (device.has(sycl::aspect::ext_oneapi_queue_profiling_tag)) return {in_order()};
  return {in_order(), enable_profiling()};
}

}  // namespace

XpuQueue::XpuQueue(const sycl::device& device)
    : queue_(device, throw_first, queue_properties(device)) {}

template <class Action>
void XpuQueue::attempt(const Action& action) noexcept {
  try {
    action();
  } catch (const std::exception&) {
    if (!error_) error_ = std::current_exception();
  }
}

std::unique_ptr<GpuQueue> XpuQueue::create_queue() const {
  return std::make_unique<XpuQueue>(queue_.get_device());
}

std::unique_ptr<GpuEvent> XpuQueue::create_event(GpuEvent::Use use) const {
  return std::make_unique<XpuEvent>(use);
}

Arena::Reserve XpuQueue::pinned_memory() const {
  return [context = queue_.get_context()](int64_t bytes) -> std::shared_ptr<std::byte> {
    constexpr size_t kPageBytes = 4 * kKiB;
    auto* start = sycl::aligned_alloc_host<std::byte>(kPageBytes, bytes, context);
    if (start == nullptr) fail_to_pin(bytes);
    return {start, [context](std::byte* memory) { sycl::free(memory, context); }};
  };
}

void XpuQueue::copy(const void* from, void* to, int64_t bytes, Direction /*direction*/) {
  queue_.memcpy(to, from, bytes);
}

void XpuQueue::record(GpuEvent& event) noexcept {
  auto& own = static_cast<XpuEvent&>(event);
  attempt([&] {
    own.recorded = own.use == GpuEvent::kForTiming
                       ? sycl::ext::oneapi::experimental::submit_profiling_tag(queue_)
                       : queue_.ext_oneapi_submit_barrier();
  });
}

void XpuQueue::wait_for(const GpuEvent& event) noexcept {
  if (const auto& recorded = static_cast<const XpuEvent&>(event).recorded)
    attempt([&] { queue_.ext_oneapi_submit_barrier({*recorded}); });
}

void XpuQueue::synchronize() {
  drain();
  try {
    if (error_) std::rethrow_exception(error_);
  } catch (const std::exception& error) {
    fail("SYCL cannot finish earlier work: {}", error.what());
  }
}

void XpuQueue::drain() noexcept {
  attempt([&] { queue_.wait_and_throw(); });
}

}  // namespace megalith
