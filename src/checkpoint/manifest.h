// What writing and reading manifest.json share. docs/checkpoints.md describes its keys.
#pragma once

#include <string>

#include "base/hash.h"
#include "base/json.h"

namespace megalith {

inline constexpr int64_t kFormatVersion = 1;

/// The keys of the two groups of tensors, and the stems of their files.
inline constexpr const char* kWeightsGroup = "weights";
inline constexpr const char* kOptimizerGroup = "optimizer";

inline constexpr const char* kTokenizerFolder = "tokenizer/";

/// Of a manifest without its own checksum. It covers the values, however they are indented.
inline std::string manifest_checksum(const Json& manifest) {
  return to_hex(hash_bytes(to_json_line(manifest)));
}

}  // namespace megalith
