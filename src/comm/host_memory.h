// Host memory for data on its way between ranks.
#pragma once

#include <new>

#include "device/arena.h"

namespace megalith {

/// For an Arena.
inline std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

}  // namespace megalith
