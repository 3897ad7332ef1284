#include "checkpoint/checkpoint.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/box_index.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

constexpr const char* kDamageAdvice = "restore it, or load an earlier checkpoint by its folder";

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

[[noreturn]] void refuse_damaged(const Path& path, std::string_view reason) {
  throw DamageError(fmt::format("{} is damaged: {}", path.string(), reason), kDamageAdvice);
}

/// Returns the result of `read`, with the retries and errors of read_stored().
template <class Read>
auto reading_file(Read read) {
  std::optional<decltype(read())> result;
  read_stored([&] { result.emplace(read()); }, kDamageAdvice);
  return std::move(*result);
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
    refuse("{} has format version {}, and this build reads version {}; use a newer megalith",
           path.string(), to_json_line(version), kFormatVersion);
  }
  if (version != kFormatVersion) refuse_damaged(path, "it names no known format version");
  const Json checksum = member("checksum");
  if (!checksum.is_string() ||
      checksum != to_hex(hash_bytes(hashed_text(text, checksum.get<std::string>())))) {
    refuse_damaged(path, "its checksum differs, as it also does after an edit");
  }
  manifest.erase("checksum");
  return manifest;
}

/// Compares a file's size with its entry in the manifest.
void check_size(const Path& path, const Json& entry) {
  const MappedFile file = reading_file([&] { return MappedFile(path); });
  if (const int64_t bytes = entry.at("bytes"); std::ssize(file.bytes()) != bytes)
    refuse_damaged(path, fmt::format("it has {} bytes instead of {}", file.bytes().size(), bytes));
}

/// It does not map the file, since an I/O error would then be a SIGBUS.
uint64_t hash_file(const Path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  Hasher hasher;
  std::string block(256 * kKiB, '\0');
  while (file && std::ferror(file.get()) == 0) {
    hasher.add({block.data(), std::fread(block.data(), 1, block.size(), file.get())});
    if (std::feof(file.get()) != 0) return hasher.value();
  }
  refuse("cannot read {}: {}", path.string(), system_reason());
}

/// The files of one group, which its tensors share.
class GroupFiles {
 public:
  GroupFiles(Path folder, std::string group)
      : folder_(std::move(folder)),
        group_(std::move(group)),
        index_(folder_ / index_file(group_)) {}

  /// The boxes of the tensor that has this entry in the manifest.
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
    for (const auto& [box, holder, max_row_end] : entries) {
      const StoredBox& stored = boxes.emplace_back(
          StoredBox{box, file(part_file(group_, holder)), key_of(tensor, shape, box)});
      stored.file->open().tensor(stored.key, {box.shape.rows, box.shape.columns});
    }
    return boxes;
  }

  [[noreturn]] void refuse_index(std::string_view reason) const {
    refuse_damaged(folder_ / index_file(group_), reason);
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
      const Path path = verified(kTokenizerFolder + name);
      files.contents[name] = reading_file([&] { return read_file(path); });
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
  // The checks of files, and then of tensors, are distributed round-robin over the ranks.
  int64_t checks = 0;
  const auto is_ours = [&] { return checks++ % world.size() == world.rank(); };
  std::shared_ptr<GroupFiles> files;
  const auto check_files = [&] {
    retry_reading([&] { files = std::make_shared<GroupFiles>(folder_, group); });
    for (const auto& [name, entry] : manifest_->at("files").items()) {
      if (!name.starts_with(group) || !is_ours()) continue;
      if (!verified_groups_.contains(group)) verified(name);
      if (name != index_file(group)) retry_reading([&file = *files->file(name)] { file.open(); });
    }
  };
  const auto add_tensors = [&] {
    for (const auto& [key, entry] : manifest_->at(group).items()) {
      const Shape shape = shape_of(entry);
      const std::span<const IndexedBox> boxes = files->boxes_of(entry);
      if (is_ours() && !(is_tiling(boxes, shape) && are_ordered(boxes))) {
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

void Checkpoint::verify_share(int rank, int ranks, bool with_optimizer_state) {
  int64_t checks = 0;
  reading_manifest(folder_, [&] {
    for (const auto& file : manifest_->at("files").items()) {
      if (!with_optimizer_state && file.key().starts_with(kOptimizerGroup)) continue;
      if (checks++ % ranks == rank) verified(file.key());
    }
  });
  verified_groups_.insert(kWeightsGroup);
  if (with_optimizer_state) verified_groups_.insert(kOptimizerGroup);
}

void Checkpoint::check_sizes() const {
  reading_manifest(folder_, [&] {
    for (const auto& file : manifest_->at("files").items())
      check_size(listed_path(folder_ / kManifestFile, file.key()), file.value());
  });
}

Path Checkpoint::verified(const std::string& name) const {
  Path path = listed_path(folder_ / kManifestFile, name);
  const Json& entry = manifest_->at("files").at(name);
  check_size(path, entry);
  if (entry.at("xxh3") != to_hex(reading_file([&] { return hash_file(path); })))
    refuse_damaged(path, "its checksum differs");
  return path;
}

std::optional<Checkpoint> open_unless_damaged(const Path& folder) try {
  return Checkpoint(folder);
} catch (const DamageError&) {
  return std::nullopt;
}

}  // namespace megalith
