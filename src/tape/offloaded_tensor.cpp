#include "tape/offloaded_tensor.h"

#include <utility>

namespace megalith {

OffloadedTensor::OffloadedTensor(Device& device, HostLink* host, Tensor x)
    : device_(&device), host_(host), stored_(std::move(x)) {
  if (host_ == nullptr) return;
  device.run_postponed();
  const Tensor on_device = std::exchange(stored_, host_->empty(stored_.type(), stored_.shape()));
  leaving_ = host_->to_host(on_device, stored_);
}

void OffloadedTensor::prefetch() {
  if (host_ == nullptr || arriving_) return;
  settle();
  arriving_ = host_->to_device(stored_, device_->empty_like(stored_));
}

Tensor OffloadedTensor::fetch() {
  prefetch();
  return host_ != nullptr ? arriving_.wait() : stored_;
}

}  // namespace megalith
