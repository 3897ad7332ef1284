#include "checkpoint/checkpoint.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/box_index.h"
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

/// The files of one group, which its tensors share.
class GroupFiles {
 public:
  GroupFiles(Path folder, std::string group)
      : folder_(std::move(folder)),
        group_(std::move(group)),
        index_(folder_ / index_file(group_)) {}

  /// Of a tensor's entry in the manifest.
  std::span<const IndexedBox> boxes_of(const Json& entry) const {
    const std::span all(reinterpret_cast<const IndexedBox*>(index_.bytes().data()),
                        index_.bytes().size() / sizeof(IndexedBox));
    const size_t first = entry.at("first_box");
    const size_t count = entry.at("boxes");
    if (first > all.size() || count > all.size() - first) refuse_index("it is cut short");
    return all.subspan(first, count);
  }

  const std::shared_ptr<TensorFile>& file(const std::string& name) {
    std::shared_ptr<TensorFile>& known = files_[name];
    if (!known) known = std::make_shared<TensorFile>(folder_ / name);
    return known;
  }

  std::vector<StoredBox> open(const std::string& tensor, Shape shape,
                              const std::vector<IndexedBox>& entries) {
    std::vector<StoredBox> boxes;
    for (const auto& [box, holder, reach] : entries) {
      const StoredBox& stored = boxes.emplace_back(
          StoredBox{box, file(part_file(group_, holder)), key_of(tensor, shape, box)});
      stored.file->open().tensor(stored.key, {box.shape.rows, box.shape.columns});
    }
    return boxes;
  }

  [[noreturn]] void refuse_index(std::string_view reason) const {
    refuse("{} is damaged: {}; {}", (folder_ / index_file(group_)).string(), reason, kWayOut);
  }

 private:
  Path folder_;
  std::string group_;
  MappedFile index_;
  std::map<std::string, std::shared_ptr<TensorFile>> files_;
};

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
  // The checks of the files, and then those of the tensors, are dealt to the ranks in turn.
  int64_t checks = 0;
  const auto is_ours = [&] { return checks++ % world.size() == world.rank(); };
  std::shared_ptr<GroupFiles> files;
  const auto check_files = [&] {
    files = std::make_shared<GroupFiles>(folder_, group);
    for (const auto& [name, entry] : manifest_->at("files").items()) {
      if (!name.starts_with(group) || !is_ours()) continue;
      verified(name);
      if (name != index_file(group)) files->file(name)->open();
    }
  };
  const auto add_tensors = [&] {
    for (const auto& [key, entry] : manifest_->at(group).items()) {
      const Shape shape = shape_of(entry);
      const std::span<const IndexedBox> boxes = files->boxes_of(entry);
      if (is_ours() && !is_tiling(boxes, shape)) {
        files->refuse_index(
            fmt::format("the boxes of the tensor {} do not cover it exactly once", key));
      }
      source.add(key, shape, [files, name = key, shape, boxes](const Box& wanted) {
        return files->open(name, shape, boxes_touching(boxes, wanted));
      });
    }
  };
  world.together([&] { reading_manifest(folder_, check_files); });
  world.together([&] { reading_manifest(folder_, add_tensors); });
  return source;
}

std::vector<std::string> Checkpoint::find_damage() const {
  std::vector<std::string> damage;
  reading_manifest(folder_, [&] {
    for (const auto& file : manifest_->at("files").items()) {
      try {
        verified(file.key());
      } catch (const InputError& error) {
        damage.emplace_back(error.what());
      }
    }
  });
  return damage;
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
