// How much work inference gives the engine at a time.
#pragma once

#include <cstdint>

namespace megalith {

/// Enough to keep a device busy.
inline constexpr int64_t kTokensPerBatch = 4096;

/// Micro-batches for each pipeline stage, so that filling and draining take little of the time.
inline constexpr int64_t kBatchesPerStage = 16;

}  // namespace megalith
