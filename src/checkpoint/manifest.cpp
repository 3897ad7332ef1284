#include "checkpoint/manifest.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/hash.h"

namespace megalith {

std::string part_file(std::string_view group, int64_t rank) {
  return fmt::format("{}-{:05}.safetensors", group, rank);
}

std::string index_file(std::string_view group) { return fmt::format("{}.index", group); }

std::string key_of(const std::string& tensor, Shape shape, const Box& box) {
  return box.shape == shape ? tensor : fmt::format("{}@{},{}", tensor, box.row, box.column);
}

Shape shape_of(const Json& entry) { return {entry.at("shape").at(0), entry.at("shape").at(1)}; }

std::string manifest_checksum(const Json& manifest) {
  return to_hex(hash_bytes(to_json_line(manifest)));
}

}  // namespace megalith
