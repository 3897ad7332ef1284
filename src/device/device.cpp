#include "device/device.h"

#include <utility>

namespace megalith {

Device::Device(DeviceKind kind, Arena::Reserve reserve, int64_t chunk_bytes)
    : kind_(kind), arena_(std::move(reserve), chunk_bytes) {}

Tensor Device::empty(DType type, Shape shape) {
  return {arena_.allocate(shape.size() * size_of(type)), type, shape};
}

Tensor Device::indices(std::span<const int64_t> values, int64_t columns) {
  Tensor tensor = empty(DType::kI64, {std::ssize(values) / columns, columns});
  upload(values.data(), tensor);
  return tensor;
}

void* Device::workspace(int64_t bytes) {
  if (!workspace_ || workspace_.bytes() < bytes) {
    workspace_ = {};
    workspace_ = empty(DType::kU8, {1, bytes});
  }
  return workspace_.data();
}

}  // namespace megalith
