// What writing and reading manifest.json share. docs/reference/checkpoints.md describes its keys.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "base/shape.h"

namespace megalith {

inline constexpr int64_t kFormatVersion = 1;

/// The keys of the two groups of tensors, and the stems of their files.
inline constexpr const char* kWeightsGroup = "weights";
inline constexpr const char* kOptimizerGroup = "optimizer";

inline constexpr const char* kTokenizerFolder = "tokenizer/";

/// The file in which a rank stores its boxes of a group, and the one that lists those of all ranks.
std::string part_file(std::string_view group, int64_t rank);
std::string index_file(std::string_view group);

/// A box's key in its file. A whole tensor keeps its plain name, for the sake of other readers.
std::string key_of(const std::string& tensor, Shape shape, const Box& box);

/// Of a tensor's entry.
Shape shape_of(const Json& entry);

/// Throws a Json::exception unless its counts and sizes are whole numbers that can be added up.
void check_manifest(const Json& manifest);

/// Of a manifest without its own checksum. It covers the values, however they are indented.
std::string manifest_checksum(const Json& manifest);

}  // namespace megalith
