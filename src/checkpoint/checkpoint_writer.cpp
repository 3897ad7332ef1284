#include "checkpoint/checkpoint_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "checkpoint/manifest.h"

namespace megalith {
namespace {

void write_tokenizer(const Path& folder, const TokenizerFiles& tokenizer, Json& manifest) {
  make_folder(folder / kTokenizerFolder);
  manifest["tokenizer"] = {{"type", tokenizer.type}, {"files", Json::array()}};
  for (const auto& [name, bytes] : tokenizer.contents) {
    write_file(folder / kTokenizerFolder / name, bytes);
    manifest["files"][kTokenizerFolder + name] =
        to_json(FileDigest{std::ssize(bytes), hash_bytes(bytes)});
    manifest["tokenizer"]["files"].push_back(name);
  }
}

}  // namespace

CheckpointWriter::CheckpointWriter(World& world, TensorMemory& memory, Path folder,
                                   const CheckpointContents& contents, std::stop_token stop)
    : world_(world),
      folder_(std::move(folder)),
      contents_(contents),
      stop_(std::move(stop)),
      tensors_(memory, contents, world.rank()) {}

Stages CheckpointWriter::stages() {
  return {{[this] { return arrange(); }, [this] { write_tensors(); }},
          {[this] { return collect_ranges(); }, [this] { tensors_.hash_shared(tensor_folder_); }},
          {[this] { return collect_indices(); }, [this] { write_part_files(); }}};
}

bool CheckpointWriter::arrange() {
  World& host = world_.host();
  const int64_t hosts = world_.sum(host.is_first() ? 1 : 0);
  tensors_.arrange(host);
  places_ = parts_above(world_.rank(), world_.size(), hosts);
  tensor_folder_ =
      folder_ / parts_above(tensors_.first_writer(), world_.size(), hosts).back().folder;
  return true;
}

void CheckpointWriter::write_tensors() {
  // Syncing a part's listing must find the folders below it.
  if (has_parts()) {
    make_folder(folder_ / places_.back().folder);
    make_folder(tensor_folder_);
  }
  tensors_.write(tensor_folder_, stop_);
}

bool CheckpointWriter::collect_ranges() {
  if (world_.sum(tensors_.are_shared() ? 1 : 0) == 0) return false;
  tensors_.collect_ranges(world_);
  return true;
}

/// From the leaves up, the writer of each part indexes it and reports to the writer above.
bool CheckpointWriter::collect_indices() {
  AddressedTexts report;
  if (!tensors_.contents().files.empty())
    report.emplace(places_.back().writer, serialize(tensors_.contents()));
  for (size_t depth = places_.size() - 1;; --depth) {
    below_ = world_.deliver(std::exchange(report, {}));
    if (depth == 0) return has_parts();
    world_.together([&] {
      if (places_[depth].writer == world_.rank())
        report.emplace(places_[depth - 1].writer, serialize(index_part(places_[depth])));
    });
  }
}

HolderContents CheckpointWriter::index_part(const PartPlace& place) {
  const PartIndex index(parse_holders(below_));
  Json listing{{"parts", place.parts}};
  SmallFiles files = index.list(listing, kVersionWithParts);
  const std::string text = to_json_line(listing);
  files.emplace_back(kPartListing, text);
  for (auto& [name, bytes] : files) part_files_.emplace_back(place.folder / name, std::move(bytes));
  HolderContents summary = index.summary(place.number);
  summary.files[part_folder(place.number) + kPartListing] = {std::ssize(text), hash_bytes(text)};
  return summary;
}

void CheckpointWriter::write_part_files() const {
  for (const auto& [name, bytes] : part_files_) write_file(folder_ / name, bytes);
}

void CheckpointWriter::write_manifest() const {
  const PartIndex index(parse_holders(below_));
  index.require_whole_tensors();
  const int64_t parts = places_.front().parts;
  const int64_t version = parts > 0 ? kVersionWithParts : 1;
  Json manifest{{"format_version", version},
                {"iteration", contents_.iteration},
                {"model", contents_.model},
                {"training", contents_.training}};
  if (parts > 0) manifest["parts"] = parts;
  if (contents_.lineage != nullptr) manifest["lineage"] = to_json(*contents_.lineage);
  if (contents_.tokenizer != nullptr) write_tokenizer(folder_, *contents_.tokenizer, manifest);
  for (const auto& [name, bytes] : index.list(manifest, version)) write_file(folder_ / name, bytes);
  const std::string checksum = manifest_checksum(manifest);
  manifest["checksum"] = checksum;
  write_file(folder_ / kManifestFile, to_json_text(manifest));
}

void write_checkpoint(World& world, TensorMemory& memory, const Path& folder,
                      const CheckpointContents& contents) {
  CheckpointWriter writer(world, memory, folder, contents);
  run_stages(world, writer.stages());
  world.together([&] {
    if (world.is_first()) writer.write_manifest();
  });
}

}  // namespace megalith
