#include "checkpoint/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json_values.h"

namespace megalith {
namespace {

constexpr std::array kIndexedTypes = {DType::kF32, DType::kBF16, DType::kF16};

}  // namespace

std::string part_folder(int64_t number) { return fmt::format("part-{:02}/", number); }

std::string tensor_file(std::string_view group, int64_t rank) {
  return fmt::format("{}-{:05}.safetensors", group, rank);
}

std::string index_file(std::string_view group) { return fmt::format("{}.index", group); }

size_t index_entry_bytes(int64_t version) {
  return (version < kVersionWithParts ? 6 : 8) * sizeof(int64_t);
}

int64_t type_code(DType type) {
  expect(is_compute_type(type), "stored tensors have compute types");
  return std::ranges::find(kIndexedTypes, type) - kIndexedTypes.begin();
}

std::optional<DType> type_of_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kIndexedTypes)) return std::nullopt;
  return kIndexedTypes.at(code);
}

std::string key_of(const std::string& tensor, Shape shape, const Box& box) {
  return box.shape == shape ? tensor : fmt::format("{}@{},{}", tensor, box.row, box.column);
}

Shape shape_of(const Json& entry) {
  const int64_t rows = whole_number(entry.at("shape").at(0));
  return {rows, whole_number(entry.at("shape").at(1), 0, kMaxCount / std::max<int64_t>(rows, 1))};
}

void check_manifest(const Json& manifest) {
  const auto members = [&](const char* key) -> const Json::object_t& {
    return manifest.at(key).get_ref<const Json::object_t&>();
  };
  whole_number(manifest.at("iteration"));
  members("training");
  int64_t bytes = 0;
  for (const auto& [name, file] : members("files")) {
    bytes += whole_number(file.at("bytes"), 0, kMaxCount - bytes);
  }
  for (const char* group : {kWeightsGroup, kOptimizerGroup}) {
    if (!manifest.contains(group)) continue;
    int64_t elements = 0;
    for (const auto& [name, tensor] : members(group)) {
      elements += whole_number(shape_of(tensor).size(), 0, kMaxCount - elements);
      whole_number(tensor.at("first_box"));
      whole_number(tensor.at("boxes"));
    }
  }
}

std::string manifest_checksum(const Json& manifest) {
  return to_hex(hash_bytes(to_json_line(manifest)));
}

}  // namespace megalith
