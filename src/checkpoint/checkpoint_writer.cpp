// The writing half of checkpoint.h.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"
#include "checkpoint/tiling.h"

namespace megalith {
namespace {

void download_rows(Device& device, const Tensor& from, char* to) {
  if (from.is_contiguous()) return device.download(from, to);
  for (int64_t i = 0; i < from.rows(); ++i) {
    device.download(from.row_range(i, 1), to + i * from.columns() * size_of(from.type()));
  }
}

/// A whole tensor keeps its plain name, for the sake of other readers of the file.
std::string key_of(const PlacedTensor& tensor, const Box& box) {
  if (box.shape == tensor.placement.global) return tensor.name;
  return fmt::format("{}@{},{}", tensor.name, box.row, box.column);
}

/// Writes the files of one rank, and describes them in a part of the manifest.
class PartWriter {
 public:
  PartWriter(Device& device, Path folder, int rank)
      : device_(device), folder_(std::move(folder)), rank_(rank) {}

  const Json& manifest() const { return manifest_; }

  void write_group(const std::string& group, std::span<const PlacedTensor> tensors) {
    if (tensors.empty()) return;
    const std::string file = fmt::format("{}-{:05}.safetensors", group, rank_);
    SafetensorsWriter writer(folder_ / file, list_boxes(group, file, tensors));
    for (const auto& [name, placement, local] : tensors) {
      for (const Piece& piece : placement.pieces) {
        for (const Box& band : bands_of(piece.local)) {
          const Tensor from = local.slice(band);
          bytes_.resize(from.bytes());
          download_rows(device_, from, bytes_.data());
          if (group == kWeightsGroup) check_finite(name, from);
          writer.write(bytes_);
        }
      }
    }
    list_file(file, writer.commit());
  }

  void write_tokenizer(const TokenizerFiles& tokenizer) {
    make_folder(folder_ / kTokenizerFolder);
    manifest_["tokenizer"] = {{"type", tokenizer.type}, {"files", Json::array()}};
    for (const auto& [name, bytes] : tokenizer.contents) {
      const std::string file = kTokenizerFolder + name;
      write_file(folder_ / file, bytes);
      list_file(file, {std::ssize(bytes), hash_bytes(bytes)});
      manifest_["tokenizer"]["files"].push_back(name);
    }
  }

 private:
  std::vector<TensorHeading> list_boxes(const std::string& group, const std::string& file,
                                        std::span<const PlacedTensor> tensors) {
    std::vector<TensorHeading> headings;
    for (const PlacedTensor& tensor : tensors) {
      Json& entry = manifest_[group][tensor.name];
      entry["shape"] = {tensor.placement.global.rows, tensor.placement.global.columns};
      entry.emplace("boxes", Json::array());
      for (const Piece& piece : tensor.placement.pieces) {
        const Box& box = piece.global;
        const TensorHeading& heading = headings.emplace_back(TensorHeading{
            key_of(tensor, box), tensor.local.type(), {box.shape.rows, box.shape.columns}});
        entry["boxes"].push_back({{"file", file},
                                  {"key", heading.key},
                                  {"start", {box.row, box.column}},
                                  {"shape", heading.extents}});
      }
    }
    return headings;
  }

  void list_file(const std::string& name, const FileDigest& digest) {
    manifest_["files"][name] = {{"bytes", digest.bytes}, {"xxh3", to_hex(digest.hash)}};
  }

  /// A model that has diverged must not become the latest checkpoint, and have the others pruned.
  void check_finite(const std::string& name, const Tensor& downloaded) {
    values_.resize(downloaded.size());
    widen(bytes_.data(), downloaded.type(), values_.data(), downloaded.size());
    if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); })) {
      fail("the weights {} are not finite", name);
    }
  }

  Device& device_;
  Path folder_;
  int rank_;
  Json manifest_ = Json::object();
  std::string bytes_;
  std::vector<float> values_;
};

/// Joins objects key by key, and a tensor's boxes end to end.
void merge(Json& whole, Json&& part) {
  for (const auto& [key, value] : part.items()) {
    Json& merged = whole[key];
    if (merged.is_null()) {
      merged = std::move(value);
    } else if (key == "boxes" && value.is_array()) {
      for (Json& box : value) merged.push_back(std::move(box));
    } else if (value.is_object()) {
      merge(merged, std::move(value));
    } else {
      expect(merged == value, "the ranks agree on the shapes of their tensors");
    }
  }
}

void check_tiling(const Json& tensors) {
  for (const auto& [name, tensor] : tensors.items()) {
    std::vector<Box> boxes;
    for (const Json& entry : tensor.at("boxes")) boxes.push_back(box_of(entry));
    if (!is_tiling(boxes, shape_of(tensor))) {
      fail("the ranks' boxes of the tensor {} do not cover it exactly once", name);
    }
  }
}

void write_manifest(const Path& path, const CheckpointContents& contents,
                    std::span<const std::string> parts) {
  Json manifest{{"format_version", kFormatVersion},
                {"iteration", contents.iteration},
                {"model", to_json(contents.model)},
                {"training", contents.training}};
  for (const std::string& part : parts) merge(manifest, parse_json(part, path.string()));
  for (const char* group : {kWeightsGroup, kOptimizerGroup}) {
    if (manifest.contains(group)) check_tiling(manifest[group]);
  }
  const std::string checksum = manifest_checksum(manifest);
  manifest["checksum"] = checksum;
  write_file(path, to_json_text(manifest));
}

}  // namespace

void write_checkpoint(World& world, Device& device, const Path& folder,
                      const CheckpointContents& contents) {
  PartWriter writer(device, folder, world.rank());
  world.together([&] {
    writer.write_group(kWeightsGroup, contents.weights);
    writer.write_group(kOptimizerGroup, contents.optimizer_state);
    if (world.is_first() && contents.tokenizer != nullptr) {
      writer.write_tokenizer(*contents.tokenizer);
    }
  });
  const std::vector<std::string> parts = world.exchange(to_json_line(writer.manifest()));
  world.together([&] {
    if (world.is_first()) write_manifest(folder / kManifestFile, contents, parts);
  });
}

}  // namespace megalith
