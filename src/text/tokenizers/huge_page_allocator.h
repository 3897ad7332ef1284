// Memory for hash tables of megabytes. With ordinary pages, nearly every lookup would miss the TLB.
#pragma once

#include <sys/mman.h>

#include <new>
#include <vector>

namespace megalith {

template <class Value>
struct HugePageAllocator {
  using value_type = Value;

  static Value* allocate(size_t count) {
    void* start = operator new(count * sizeof(Value), alignment(count));
    if (is_huge(count)) madvise(start, count * sizeof(Value), MADV_HUGEPAGE);
    return static_cast<Value*>(start);
  }

  static void deallocate(Value* start, size_t count) { operator delete(start, alignment(count)); }

  bool operator==(const HugePageAllocator&) const = default;

 private:
  static constexpr size_t kHugePageBytes = 2 << 20;

  static bool is_huge(size_t count) { return count * sizeof(Value) >= kHugePageBytes; }
  static std::align_val_t alignment(size_t count) {
    return std::align_val_t{is_huge(count) ? kHugePageBytes : alignof(Value)};
  }
};

template <class Value>
using HugePageVector = std::vector<Value, HugePageAllocator<Value>>;

}  // namespace megalith
