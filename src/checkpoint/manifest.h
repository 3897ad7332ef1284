// What writing and reading manifest.json share. docs/reference/checkpoints.md describes its keys.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/json.h"
#include "base/shape.h"

namespace megalith {

/// The newest. A checkpoint without parts has version 1, so that older builds can read it.
inline constexpr int64_t kFormatVersion = 2;
inline constexpr int64_t kVersionWithParts = 2;

/// The keys of the two groups of tensors, and the stems of their files.
inline constexpr const char* kWeightsGroup = "weights";
inline constexpr const char* kOptimizerGroup = "optimizer";

inline constexpr const char* kTokenizerFolder = "tokenizer/";

/// What a part has in place of a manifest, and the name of its folder, with a slash.
inline constexpr const char* kPartListing = "part.json";
std::string part_folder(int64_t number);

/// The file in which a rank, and those that share it, store their boxes of a group; and the one
/// that lists the boxes of a folder.
std::string tensor_file(std::string_view group, int64_t rank);
std::string index_file(std::string_view group);

/// How much of an IndexedBox an index file stores.
size_t index_entry_bytes(int64_t version);

/// The element types, as index files number them.
int64_t type_code(DType type);
std::optional<DType> type_of_code(int64_t code);

/// A box's key in its file. A whole tensor keeps its plain name, for the sake of other readers.
std::string key_of(const std::string& tensor, Shape shape, const Box& box);

/// The shape in a tensor's entry.
Shape shape_of(const Json& entry);

/// Throws a Json::exception unless its counts and sizes are whole numbers that can be added up.
void check_manifest(const Json& manifest);

/// Of a manifest without its own checksum. It covers the values, however they are indented.
std::string manifest_checksum(const Json& manifest);

}  // namespace megalith
