#include "checkpoint/checkpoint.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

constexpr const char* kWayOut = "restore it, or load an earlier checkpoint by its folder";

/// Runs `read`, and refuses a manifest that lacks a key or has a value of the wrong type.
template <class Read>
auto reading_manifest(const Path& folder, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    refuse("{} is not a checkpoint's manifest: {}", (folder / kManifestFile).string(),
           error.what());
  }
}

Json read_manifest(const Path& path) {
  Json manifest = read_json_file(path);
  // The version comes first, because another one may have another kind of checksum.
  if (const Json& version = manifest.at("format_version"); version != kFormatVersion) {
    refuse("{} has format version {}, and this build reads version {}; use a newer megalith",
           path.string(), to_json_line(version), kFormatVersion);
  }
  const std::string checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (checksum != manifest_checksum(manifest)) {
    refuse("{} is damaged or was edited: its checksum differs; {}", path.string(), kWayOut);
  }
  return manifest;
}

uint64_t hash_file(const MappedFile& file) {
  constexpr size_t kBlockBytes = 8 * kMiB;
  Hasher hasher;
  for (size_t done = 0; done < file.bytes().size(); done += kBlockBytes) {
    hasher.add(file.bytes().substr(done, kBlockBytes));
    file.release_pages();
  }
  return hasher.value();
}

}  // namespace

Checkpoint::Checkpoint(Path folder) : folder_(std::move(folder)) {
  const Path path = folder_ / kManifestFile;
  reading_manifest(folder_, [&] {
    manifest_ = std::make_shared<const Json>(read_manifest(path));
    iteration_ = manifest_->at("iteration");
    model_ = model_settings_from(manifest_->at("model"), path.string());
  });
}

const Json& Checkpoint::training() const {
  return *reading_manifest(folder_, [&] { return &manifest_->at("training"); });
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
      files.contents[name] = read_file(verified(kTokenizerFolder + name));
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
  // The files are dealt to the ranks in the order in which the manifest first names them.
  struct DealtFile {
    std::shared_ptr<TensorFile> file;
    bool is_checked_here = false;
  };
  std::map<std::string, DealtFile> files;
  const auto open_box = [&](const Json& entry) {
    const std::string name = entry.at("file");
    auto& [file, is_checked_here] = files[name];
    if (!file) {
      is_checked_here = (std::ssize(files) - 1) % world.size() == world.rank();
      file = std::make_shared<TensorFile>(
          is_checked_here ? verified(name) : listed_path(folder_ / kManifestFile, name));
    }
    StoredBox stored{box_of(entry), file, entry.at("key")};
    const auto [rows, columns] = stored.box.shape;
    if (is_checked_here) file->open().tensor(stored.key, {rows, columns});
    return stored;
  };
  const auto add_tensors = [&] {
    for (const auto& [name, tensor] : manifest_->at(group).items()) {
      std::vector<StoredBox> boxes;
      for (const Json& entry : tensor.at("boxes")) boxes.push_back(open_box(entry));
      source.add(name, shape_of(tensor), std::move(boxes));
    }
  };
  world.together([&] { reading_manifest(folder_, add_tensors); });
  return source;
}

Path Checkpoint::verified(const std::string& name) const {
  Path path = listed_path(folder_ / kManifestFile, name);
  const Json& entry = manifest_->at("files").at(name);
  const MappedFile file(path);
  if (const int64_t bytes = entry.at("bytes"); std::ssize(file.bytes()) != bytes) {
    refuse("{} is damaged: it has {} bytes instead of {}; {}", path.string(), file.bytes().size(),
           bytes, kWayOut);
  }
  if (entry.at("xxh3") != to_hex(hash_file(file))) {
    refuse("{} is damaged: its checksum differs; {}", path.string(), kWayOut);
  }
  return path;
}

}  // namespace megalith
