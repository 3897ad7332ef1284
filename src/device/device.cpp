#include "device/device.h"

#include <utility>

namespace megalith {

Device::Device(DeviceKind kind, Arena::Reserve reserve, int64_t chunk_bytes)
    : Device(kind, {std::make_unique<Arena>(std::move(reserve), chunk_bytes)}) {}

Device::Device(DeviceKind kind, Arenas arenas) : kind_(kind), arenas_(std::move(arenas)) {}

Tensor Device::empty(DType type, Shape shape) {
  return {arenas_.tensors->allocate(shape.size() * size_of(type)), type, shape};
}

Tensor Device::indices(std::span<const int64_t> values, int64_t columns) {
  Tensor tensor = empty(DType::kI64, {std::ssize(values) / columns, columns});
  upload(values.data(), tensor);
  return tensor;
}

void* Device::workspace(int64_t bytes) {
  if (!workspace_ || workspace_.bytes() < bytes) {
    workspace_ = {};
    Arena& arena = arenas_.workspace ? *arenas_.workspace : *arenas_.tensors;
    workspace_ = {arena.allocate(bytes), DType::kU8, {1, bytes}};
  }
  return workspace_.data();
}

void Device::reserve(int64_t bytes, int64_t of_which_workspace) {
  if (!arenas_.workspace) return;
  arenas_.workspace->reserve(of_which_workspace);
  arenas_.tensors->reserve(bytes - arenas_.workspace->use().reserved);
}

void Device::postpone(PostponedWork work) {
  run_postponed();
  postponed_ = std::move(work);
}

PostponedWork Device::take_postponed(const Tensor& result) {
  const Tensor& postponed = postponed_.result;
  if (postponed.data() != result.data() || postponed.shape() != result.shape()) return {};
  return std::exchange(postponed_, {});
}

void Device::run_postponed() {
  if (!postponed_) return;
  const PostponedWork work = std::exchange(postponed_, {});
  for (int64_t chunk = 0; chunk < work.chunks; ++chunk) work.step(chunk);
}

MemoryUse Device::memory() const {
  const MemoryUse& tensors = arenas_.tensors->use();
  const MemoryUse workspace = arenas_.workspace ? arenas_.workspace->use() : MemoryUse();
  return {tensors.allocated + workspace.allocated, tensors.peak + workspace.peak,
          tensors.reserved + workspace.reserved};
}

}  // namespace megalith
