// Limits on the size of inputs. They are far above real use, but low enough that a wrong or damaged
// file is refused before it costs much time or memory. The manual lists them.
#pragma once

#include <cstdint>

#include "base/integers.h"

namespace megalith {

// Files that are read whole, in bytes.
inline constexpr int64_t kMaxSettingsBytes = 16 * kMiB;
inline constexpr int64_t kMaxListBytes = 64 * kMiB;  ///< Of data lists and host files.
inline constexpr int64_t kMaxFileBytes = 256 * kMiB;
inline constexpr int64_t kMaxPipedBytes = 64 * kMiB;  ///< A pipe's size is not known in advance.
inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;  ///< As in its own library.

inline constexpr int64_t kMaxLines = 1 << 22;  ///< Of settings and lists.
inline constexpr int64_t kMaxJsonDepth = 64;

/// For stored counters and sizes. It leaves headroom for sums.
inline constexpr int64_t kMaxCount = int64_t{1} << 61;

// For all the @FILE arguments of one command line together.
inline constexpr int64_t kMaxFlagFiles = 256;
inline constexpr int64_t kMaxFlagFileDepth = 16;
inline constexpr int64_t kMaxArguments = 1 << 20;

inline constexpr int64_t kMaxHosts = 1 << 20;
inline constexpr int64_t kMaxHostNameBytes = 255;

// Text to be tokenized.
inline constexpr int64_t kMaxLineBytes = 256 * kMiB;  ///< Where a line is a document.
inline constexpr int kMaxZstdWindowBits = 31;         ///< Corpora often have `zstd --long=31`.

// Tokenizers.
inline constexpr int64_t kMaxTokens = 1 << 24;
inline constexpr int64_t kMaxUnusedIds = 1 << 16;
inline constexpr int64_t kMaxExtraIds = 1 << 16;
inline constexpr int64_t kMaxTokenBytes = 16 * kKiB;
inline constexpr int64_t kMaxTokenizerSteps = 64;     ///< In one Sequence.
inline constexpr int64_t kMaxReplacementBytes = 256;  ///< For one replacement by a normalizer.
inline constexpr int64_t kMaxTextGrowth = 64;         ///< By all normalizers together.
inline constexpr int64_t kMaxPatternStepsPerByte = 1000;

}  // namespace megalith
