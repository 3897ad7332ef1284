#include "checkpoint/snapshot.h"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"

namespace megalith {
namespace {

/// The rest is left for the page cache and other growth.
constexpr double kMaxFractionOfFreeMemory = 0.8;

struct CopyChunk {
  const char* from = nullptr;
  char* to = nullptr;  ///< On a boundary of 16 bytes.
  int64_t bytes = 0;
};

/// Streaming stores avoid reading each cache line before overwriting it. memcpy uses them only for
/// blocks that are larger than most tensors.
void copy_non_temporal(const CopyChunk& chunk) {
  const auto [from, to, bytes] = chunk;
  int64_t done = 0;
#ifdef __SSE2__
  constexpr int64_t kWordBytes = sizeof(__m128i);
#pragma GCC unroll 4
  for (; done + kWordBytes <= bytes; done += kWordBytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

int64_t stored_bytes(std::span<const PlacedTensor> tensors) {
  int64_t bytes = 0;
  for (const PlacedTensor& tensor : tensors) {
    for (const Piece& piece : tensor.placement.pieces)
      bytes += piece.local.shape.size() * size_of(tensor.local.type());
  }
  return bytes;
}

std::string describe_memory_shortage(World& world, int64_t bytes, int64_t free_bytes) {
  const int64_t needed = world.host().sum(bytes);
  const int64_t free = world.host().min(free_bytes);
  const bool fits =
      static_cast<double>(needed) <= kMaxFractionOfFreeMemory * static_cast<double>(free);
  return world.first_non_empty(
      fits ? ""
           : fmt::format("a copy of the state takes {} MiB on {}, which has {} MiB of memory free",
                         divide_up(needed, kMiB), host_name(), free / kMiB));
}

Snapshot::Snapshot(Device& device, const CheckpointContents& like)
    : device_(device),
      pinned_(device.kind() == DeviceKind::kCpu ? nullptr : make_host_link(device)),
      weights_(allocate_like(like.weights)),
      optimizer_state_(allocate_like(like.optimizer_state)) {}

std::vector<PlacedTensor> Snapshot::allocate_like(std::span<const PlacedTensor> tensors) {
  std::vector<PlacedTensor> copies;
  for (const auto& [name, placement, local] : tensors) {
    for (const Piece& piece : placement.pieces) {
      const Shape shape = piece.global.shape;
      copies.push_back(
          {name,
           {placement.global, shape, {{piece.global, {0, 0, shape}}}},
           pinned_ ? pinned_->empty(local.type(), shape) : host_.empty(local.type(), shape)});
    }
  }
  return copies;
}

CheckpointContents Snapshot::take(const CheckpointContents& contents) {
  copy(contents.weights, weights_);
  copy(contents.optimizer_state, optimizer_state_);
  CheckpointContents copied = contents;
  copied.weights = weights_;
  copied.optimizer_state = optimizer_state_;
  return copied;
}

void Snapshot::copy(std::span<const PlacedTensor> tensors, std::span<const PlacedTensor> copies) {
  auto* cpu = dynamic_cast<CpuDevice*>(&device_);
  std::vector<CopyChunk> chunks;
  size_t next = 0;
  for (const PlacedTensor& tensor : tensors) {
    for (const Piece& piece : tensor.placement.pieces) {
      const Tensor from = tensor.local.slice(piece.local);
      expect(next < copies.size() && from.is_contiguous() &&
                 from.bytes() == copies[next].local.bytes(),
             "a snapshot takes the same contiguous pieces each time");
      char* to = copies[next++].local.data<char>();
      if (cpu == nullptr) {
        device_.download(from, to);
        continue;
      }
      for (int64_t done = 0; done < from.bytes(); done += kMiB) {
        chunks.push_back(
            {from.data<char>() + done, to + done, std::min(kMiB, from.bytes() - done)});
      }
    }
  }
  if (cpu == nullptr) return;
  cpu->run_tasks(std::ssize(chunks), 0,
                 [&](int64_t task, float* /*scratch*/) { copy_non_temporal(chunks[task]); });
}

}  // namespace megalith
