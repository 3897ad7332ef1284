#include "checkpoint/manifest.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"

namespace megalith {

Shape shape_of(const Json& entry) { return {entry.at("shape").at(0), entry.at("shape").at(1)}; }

Box box_of(const Json& entry) {
  return {entry.at("start").at(0), entry.at("start").at(1), shape_of(entry)};
}

std::string manifest_checksum(const Json& manifest) {
  return to_hex(hash_bytes(to_json_line(manifest)));
}

}  // namespace megalith
