#include "checkpoint/stored_part.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/json_values.h"
#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"

namespace megalith {
namespace {

/// The ranks that get one of `count` items: a single one if there are as many items as ranks.
Extent ranks_for(int64_t item, int64_t count, int64_t ranks) {
  const int64_t first = item * ranks / count;
  return Extent::between(first, std::max((item + 1) * ranks / count, first + 1));
}

}  // namespace

int64_t StoredPart::part_count() const {
  return whole_number(listing_->value("parts", Json(0)), 0, std::ssize(listing_->at("files")));
}

StoredPart StoredPart::open_part(int64_t number) const {
  const std::string name = part_folder(number) + kPartListing;
  const Path path = folder() / name;
  return {path, std::make_shared<const Json>(parse_json(read(name), path.string()))};
}

void StoredPart::visit_files(Share share, const Visit& visit, Damaged damaged) const {
  std::array<std::vector<const std::string*>, 3> kinds;
  for (const auto& [name, entry] : listing_->at("files").get_ref<const Json::object_t&>()) {
    const size_t kind = name.starts_with(kWeightsGroup)     ? 0
                        : name.starts_with(kOptimizerGroup) ? 1
                                                            : 2;
    kinds.at(kind).push_back(&name);
  }
  for (const std::vector<const std::string*>& names : kinds) {
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      if (ranks_for(i, std::ssize(names), share.parts).first == share.index)
        visit(*this, *names[i]);
    }
  }
  for (int64_t number = 0; number < part_count(); ++number) {
    const Extent ranks = ranks_for(number, part_count(), share.parts);
    if (share.index < ranks.first || share.index >= ranks.end()) continue;
    std::optional<StoredPart> part;
    try {
      part = open_part(number);
    } catch (const InputError&) {
      if (damaged == Damaged::kRefuse) throw;
    }
    if (part) part->visit_files({share.index - ranks.first, ranks.count}, visit, damaged);
  }
}

Path StoredPart::path_of(const std::string& name) const { return listed_path(path_, name); }

int64_t StoredPart::bytes_of(const std::string& name) const {
  return whole_number(listing_->at("files").at(name).at("bytes"));
}

void StoredPart::check_size(const std::string& name) const {
  const Path path = path_of(name);
  const MappedFile file = reading_file([&] { return MappedFile(path); });
  if (const int64_t bytes = bytes_of(name); std::ssize(file.bytes()) != bytes)
    refuse_damaged(path, fmt::format("it has {} bytes instead of {}", file.bytes().size(), bytes));
}

void StoredPart::verify(const std::string& name) const {
  check_size(name);
  check_hash(name, reading_file([&] { return digest_of(folder() / name); }).hash);
}

std::string StoredPart::read(const std::string& name) const {
  check_size(name);
  std::string bytes = reading_file([&] { return read_file(folder() / name); });
  check_hash(name, hash_bytes(bytes));
  return bytes;
}

void StoredPart::check_hash(const std::string& name, uint64_t hash) const {
  if (listing_->at("files").at(name).at("xxh3") != to_hex(hash))
    refuse_damaged(folder() / name, "its checksum differs");
}

void refuse_damaged(const Path& path, std::string_view reason) {
  throw DamageError(fmt::format("{} is damaged: {}", path.string(), reason), kDamageAdvice);
}

}  // namespace megalith
