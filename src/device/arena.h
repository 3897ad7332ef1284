// Hands out a device's memory from large chunks that it keeps, or from one range of addresses.
//
// It takes the first gap that fits, in the order in which the chunks were reserved. A later chunk
// is thus used only when the earlier ones are full, so a step that repeats an earlier step's
// requests gets the same addresses and reserves nothing. Work on a device is ordered, so memory may
// be handed out again while a kernel that uses it is still queued. For one thread only.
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

/// Consecutive addresses, which get their memory from the start on as they are needed.
class AddressRange {
 public:
  /// Memory comes in multiples of this.
  static constexpr int64_t kStepBytes = 16 * kMiB;

  virtual ~AddressRange() = default;
  virtual std::byte* start() const = 0;

  /// Puts memory behind the next `bytes` addresses, or throws.
  virtual void extend(int64_t bytes) = 0;
};

class Arena {
 public:
  static constexpr int64_t kAlignment = 256;

  /// Takes that many aligned bytes from the system, or throws.
  using Reserve = std::function<std::shared_ptr<std::byte>(int64_t bytes)>;

  /// With `chunk_bytes` 0 it keeps nothing: each block comes from the system at its exact size,
  /// and goes back there. That is slow, but lets a memory checker see where each one ends.
  Arena(Reserve reserve, int64_t chunk_bytes);

  /// No gap is lost at the end of a chunk, so what it reserves depends on the requests alone.
  explicit Arena(std::unique_ptr<AddressRange> range);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// The block comes back when its last owner lets go, which must be before the arena's end.
  std::shared_ptr<std::byte> allocate(int64_t bytes);

  /// With an address range, takes that much from the system now. Chunks still come as needed.
  void reserve(int64_t bytes);

  const MemoryUse& use() const { return use_; }

 private:
  struct Span {
    size_t chunk;
    int64_t offset;
    int64_t bytes;
  };

  std::shared_ptr<std::byte> allocate_apart(int64_t bytes);
  void release(const Span& block);

  Reserve reserve_;
  int64_t chunk_bytes_;
  std::shared_ptr<AddressRange> range_;
  std::vector<std::shared_ptr<std::byte>> chunks_;
  std::vector<Span> gaps_;  // By chunk, then offset; no two touch.
  MemoryUse use_;
};

}  // namespace megalith
