// Checks the paths that a GPU takes through NVIDIA's libraries against plain ones, on random
// operands: cuDNN's attention against our own kernel, and GEMMs and experts against the CPU.
#pragma once

#include <functional>
#include <string>

#include "device/open.h"

namespace megalith {

struct FastPathResult {
  std::string name;
  std::string library;    ///< Whose code the path runs.
  double difference = 0;  ///< Relative; infinite if a number is not finite.
  double tolerance = 0;
  /// If not, this GPU or library does not offer the path, and jobs take the plain one too.
  bool is_used = true;

  bool is_right() const { return difference <= tolerance; }
};

/// cuDNN takes no shorter sequences.
inline constexpr int64_t kShortestFastPathSequence = 64;

/// Opens the GPU of `settings` by itself, and calls `report` as each result comes. Every GPU gets
/// the same cases in the same order. The longest sequence has `seq_length` tokens.
void check_fast_paths(DeviceSettings settings, int64_t seq_length,
                      const std::function<void(const FastPathResult&)>& report);

}  // namespace megalith
