#include "comm/host_memory.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "device/arena.h"

namespace megalith {
namespace {

using Terms = std::span<const std::byte* const>;

// Elements that are summed at a time, in the first-level cache.
constexpr int64_t kBlock = 1024;

template <class Number>
void add_to(Number* total, const Number* term, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) total[i] += term[i];
}

template <class Number>
void add_wide(Terms terms, int64_t offset, std::byte* sum, int64_t count) {
  std::array<Number, kBlock> total;
  std::memcpy(total.data(), terms[0] + offset, count * sizeof(Number));
  for (const std::byte* term : terms.subspan(1)) {
    add_to(total.data(), reinterpret_cast<const Number*>(term + offset), count);
  }
  std::memcpy(sum + offset, total.data(), count * sizeof(Number));
}

void add_narrow(Terms terms, int64_t offset, std::byte* sum, DType type, int64_t count) {
  std::array<float, kBlock> total;
  std::array<float, kBlock> widened;
  widen(terms[0] + offset, type, total.data(), count);
  for (const std::byte* term : terms.subspan(1)) {
    widen(term + offset, type, widened.data(), count);
    add_to(total.data(), widened.data(), count);
  }
  narrow(total.data(), sum + offset, type, count);
}

}  // namespace

std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

void add_in_order(Terms terms, std::byte* sum, DType type, int64_t count) {
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t offset = first * size_of(type);
    const int64_t length = std::min(kBlock, count - first);
    if (type == DType::kF32) {
      add_wide<float>(terms, offset, sum, length);
    } else if (type == DType::kF64) {
      add_wide<double>(terms, offset, sum, length);
    } else {
      add_narrow(terms, offset, sum, type, length);
    }
  }
}

}  // namespace megalith
