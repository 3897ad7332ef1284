#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/box_finder.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

/// Runs `read`, and refuses a manifest that lacks a key or has a value of the wrong type.
template <class Read>
auto reading_manifest(const Path& folder, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    refuse("{} is not a checkpoint's manifest: {}", (folder / kManifestFile).string(),
           reason_of(error));
  }
}

/// The text that the writer hashed. It is extracted from the file rather than serialized again,
/// because another version of the JSON library may print numbers with other digits.
std::string hashed_text(std::string_view text, const std::string& checksum) {
  std::string compact;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string || c > ' ') compact += c;
    if (c == '\\') compact += text.at(++i);
  }
  const std::string member = fmt::format(R"("checksum":"{}")", checksum);
  if (const size_t at = compact.find(member); at != std::string::npos)
    compact.erase(compact[at - 1] == ',' ? at - 1 : at, member.size() + 1);
  return compact;
}

Json read_manifest(const Path& path) {
  const std::string text = reading_file([&] { return read_text_file(path); });
  Json manifest = reading_file([&] { return parse_json(text, path.string()); });
  const auto member = [&](const char* key) {
    return manifest.contains(key) ? manifest[key] : Json();
  };
  // The version comes first, because another one may have another kind of checksum.
  const Json version = member("format_version");
  if (version.is_number_integer() && version > kFormatVersion) {
    refuse("{} has format version {}, and this build reads up to version {}; use a newer megalith",
           path.string(), to_json_line(version), kFormatVersion);
  }
  if (!version.is_number_integer() || version < 1)
    refuse_damaged(path, "it names no known format version");
  const Json checksum = member("checksum");
  if (!checksum.is_string() ||
      checksum != to_hex(hash_bytes(hashed_text(text, checksum.get<std::string>())))) {
    refuse_damaged(path, "its checksum differs, as it also does after an edit");
  }
  manifest.erase("checksum");
  return manifest;
}

}  // namespace

Checkpoint::Checkpoint(Path folder) : folder_(std::move(folder)) {
  const Path path = folder_ / kManifestFile;
  reading_manifest(folder_, [&] {
    manifest_ = std::make_shared<const Json>(read_manifest(path));
    check_manifest(*manifest_);
    iteration_ = manifest_->at("iteration");
  });
}

const Json& Checkpoint::model() const {
  return *reading_manifest(folder_, [&] { return &manifest_->at("model"); });
}

const Json& Checkpoint::training() const {
  return *reading_manifest(folder_, [&] { return &manifest_->at("training"); });
}

Lineage Checkpoint::lineage() const {
  return reading_manifest(folder_, [&] { return lineage_in_manifest(*manifest_); });
}

std::optional<TokenizerFiles> Checkpoint::tokenizer() const {
  if (!manifest_->contains("tokenizer")) return std::nullopt;
  return reading_manifest(folder_, [&] {
    const Json& entry = manifest_->at("tokenizer");
    TokenizerFiles files{entry.at("type")};
    for (const std::string& name : entry.at("files").get<std::vector<std::string>>()) {
      if (name.find('/') != std::string::npos) {
        refuse("the tokenizer file '{}' of {} must have a plain name", name, folder_.string());
      }
      files.contents[name] = top().read(kTokenizerFolder + name);
    }
    return files;
  });
}

TensorSource Checkpoint::weights(World& world) const { return open_tensors(world, kWeightsGroup); }

bool Checkpoint::has_optimizer_state() const { return manifest_->contains(kOptimizerGroup); }

TensorSource Checkpoint::optimizer_state(World& world) const {
  return open_tensors(world, kOptimizerGroup);
}

TensorSource Checkpoint::open_tensors(World& world, const char* group) const {
  TensorSource source(folder_.string());
  if (!manifest_->contains(group)) return source;
  std::shared_ptr<BoxFinder> finder;
  const auto check_file = [&](const StoredPart& holder, const std::string& name) {
    if (!name.starts_with(group)) return;
    if (skips_checksums_) holder.check_size(name);
    if (!skips_checksums_ && !verified_groups_.contains(group)) holder.verify(name);
    if (name != index_file(group)) finder->open(holder.path_of(name));
  };
  const auto check_files = [&] {
    finder = std::make_shared<BoxFinder>(top(), group, manifest_->at("format_version"));
    top().visit_files({world.rank(), world.size()}, check_file);
  };
  const auto add_tensors = [&] {
    int64_t checks = 0;
    for (const auto& [key, entry] : manifest_->at(group).items()) {
      const Shape shape = shape_of(entry);
      if (checks++ % world.size() == world.rank()) finder->check_tiling(key, shape);
      source.add(key, shape, [finder, name = key, shape](const Box& wanted) {
        return finder->find(name, shape, wanted);
      });
    }
  };
  world.together([&] { reading_manifest(folder_, check_files); });
  world.together([&] { reading_manifest(folder_, add_tensors); });
  return source;
}

std::vector<std::string> Checkpoint::find_damage() const {
  std::vector<std::string> damage;
  visit_files({}, [&](const StoredPart& holder, const std::string& name) {
    try {
      holder.verify(name);
    } catch (const InputError& error) {
      damage.emplace_back(error.what());
    }
  });
  std::ranges::sort(damage);
  return damage;
}

void Checkpoint::verify_share(Share share, bool with_optimizer_state) {
  reading_manifest(folder_, [&] {
    top().visit_files(share, [&](const StoredPart& holder, const std::string& name) {
      if (with_optimizer_state || !name.starts_with(kOptimizerGroup)) holder.verify(name);
    });
  });
  verified_groups_.insert(kWeightsGroup);
  if (with_optimizer_state) verified_groups_.insert(kOptimizerGroup);
}

void Checkpoint::check_sizes(Share share) const {
  reading_manifest(folder_, [&] { top().visit_files(share, &StoredPart::check_size); });
}

void Checkpoint::visit_files(Share share, const StoredPart::Visit& visit) const {
  reading_manifest(folder_, [&] { top().visit_files(share, visit, StoredPart::Damaged::kSkip); });
}

std::optional<Checkpoint> open_unless_damaged(const Path& folder) try {
  return Checkpoint(folder);
} catch (const DamageError&) {
  return std::nullopt;
}

}  // namespace megalith
