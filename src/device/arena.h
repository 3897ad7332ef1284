// The caching allocator. It serves a device's memory from large chunks that it keeps, or from one
// growing range of virtual addresses.
//
// Allocation is first-fit, in the order in which the chunks were reserved, so a step that repeats
// an earlier step's requests gets the same addresses and reserves nothing new. A device runs its
// work in order, so memory can be reused while a kernel that uses it is still queued. Not
// thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/integers.h"

namespace megalith {

struct MemoryUse {
  int64_t allocated = 0;
  int64_t peak = 0;      ///< The most that was ever allocated at once.
  int64_t reserved = 0;  ///< Taken from the system.
};

/// A range of virtual addresses that is backed by memory from its start on, as needed.
class AddressRange {
 public:
  /// Memory comes in multiples of this.
  static constexpr int64_t kStepBytes = 16 * kMiB;

  virtual ~AddressRange() = default;
  virtual std::byte* start() const = 0;

  /// Maps memory to the next `bytes` addresses, or throws.
  virtual void extend(int64_t bytes) = 0;
};

class Arena {
 public:
  static constexpr int64_t kAlignment = 256;

  /// Allocates aligned memory from the system, or throws.
  using Reserve = std::function<std::shared_ptr<std::byte>(int64_t bytes)>;

  /// With `chunk_bytes` 0 nothing is cached: each block is allocated from the system at its exact
  /// size. That is slow, but lets a memory checker see the bounds of each tensor.
  Arena(Reserve reserve, int64_t chunk_bytes);

  /// With a range there is no waste at the ends of chunks, so the reserved size depends only on the
  /// requests.
  explicit Arena(std::unique_ptr<AddressRange> range);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// The block is freed with its last owner, which must not outlive the arena.
  std::shared_ptr<std::byte> allocate(int64_t bytes);

  /// Raises the reserved memory to at least `bytes`, by extending the range or adding one chunk.
  void reserve(int64_t bytes);

  const MemoryUse& use() const { return use_; }

 private:
  struct Span {
    size_t chunk;
    int64_t offset;
    int64_t bytes;
  };

  std::shared_ptr<std::byte> allocate_uncached(int64_t bytes);
  void add_chunk(int64_t bytes);
  void release(const Span& block);

  Reserve reserve_;
  int64_t chunk_bytes_;
  std::shared_ptr<AddressRange> range_;
  std::vector<std::shared_ptr<std::byte>> chunks_;
  std::vector<Span> gaps_;  // By chunk, then offset; no two touch.
  MemoryUse use_;
};

}  // namespace megalith
