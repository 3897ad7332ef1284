// The most that any input may hold: far above real use, and low enough that the wrong file, or a
// damaged one, is refused before it has cost much time or memory.
// docs/guides/troubleshooting.md lists them.
#pragma once

#include <cstdint>

#include "base/integers.h"

namespace megalith {

// Files that are read whole, in bytes.
inline constexpr int64_t kMostSettingsBytes = 16 * kMiB;
inline constexpr int64_t kMostListBytes = 64 * kMiB;  ///< Of data lists and host files.
inline constexpr int64_t kMostFileBytes = 256 * kMiB;
inline constexpr int64_t kMostPipedBytes = 64 * kMiB;  ///< A pipe tells no size beforehand.
inline constexpr int64_t kMostSafetensorsHeaderBytes = 100'000'000;  ///< As in its own library.

inline constexpr int64_t kMostLines = 1 << 22;  ///< Of settings and lists.
inline constexpr int64_t kMostJsonLevels = 64;

/// Of a stored counter or size. It leaves room for sums.
inline constexpr int64_t kMostCounted = int64_t{1} << 61;

// The files of flags of one command line, together.
inline constexpr int64_t kMostFlagFiles = 256;
inline constexpr int64_t kMostFlagFileLevels = 16;
inline constexpr int64_t kMostFlagWords = 1 << 20;

inline constexpr int64_t kMostHosts = 1 << 20;
inline constexpr int64_t kMostHostNameBytes = 255;

// Text to be tokenized.
inline constexpr int64_t kMostLineBytes = 256 * kMiB;  ///< Where a line is a document.
inline constexpr int kMostZstdWindowBits = 31;         ///< Corpora often have `zstd --long=31`.

// Tokenizers.
inline constexpr int64_t kMostTokens = 1 << 24;
inline constexpr int64_t kMostUnusedIds = 1 << 16;
inline constexpr int64_t kMostExtraIds = 1 << 16;
inline constexpr int64_t kMostTokenBytes = 16 * kKiB;
inline constexpr int64_t kMostTokenizerSteps = 64;     ///< In one Sequence.
inline constexpr int64_t kMostReplacementBytes = 256;  ///< That a normalizer puts in at one place.
inline constexpr int64_t kMostTextGrowth = 64;         ///< The factor of all normalizers together.
inline constexpr int64_t kMostPatternStepsPerByte = 1000;

}  // namespace megalith
