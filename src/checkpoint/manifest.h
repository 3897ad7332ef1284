// What writing and reading manifest.json share. docs/checkpoints.md describes its keys.
#pragma once

#include <string>

#include "base/json.h"
#include "base/shape.h"

namespace megalith {

inline constexpr int64_t kFormatVersion = 1;

/// The keys of the two groups of tensors, and the stems of their files.
inline constexpr const char* kWeightsGroup = "weights";
inline constexpr const char* kOptimizerGroup = "optimizer";

inline constexpr const char* kTokenizerFolder = "tokenizer/";

/// Of an entry with a "shape": a tensor, or one of its boxes.
Shape shape_of(const Json& entry);
Box box_of(const Json& entry);

/// Of a manifest without its own checksum. It covers the values, however they are indented.
std::string manifest_checksum(const Json& manifest);

}  // namespace megalith
