// The writing half of checkpoint.h.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"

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

class CheckpointWriter {
 public:
  CheckpointWriter(Device& device, Path folder, const CheckpointContents& contents)
      : device_(device),
        folder_(std::move(folder)),
        manifest_({{"format_version", kFormatVersion},
                   {"iteration", contents.iteration},
                   {"model", to_json(contents.model)},
                   {"training", contents.training}}) {}

  void write_group(const std::string& group, std::span<const PlacedTensor> tensors) {
    const std::string file = group + "-00000.safetensors";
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

  void write_manifest() {
    const std::string checksum = manifest_checksum(manifest_);
    manifest_["checksum"] = checksum;
    write_file(folder_ / kManifestFile, to_json_text(manifest_));
  }

 private:
  std::vector<TensorHeading> list_boxes(const std::string& group, const std::string& file,
                                        std::span<const PlacedTensor> tensors) {
    std::vector<TensorHeading> headings;
    for (const PlacedTensor& tensor : tensors) {
      Json& entry = manifest_[group][tensor.name];
      entry["shape"] = {tensor.placement.global.rows, tensor.placement.global.columns};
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
  Json manifest_;
  std::string bytes_;
  std::vector<float> values_;
};

}  // namespace

void write_checkpoint(Device& device, const Path& folder, const CheckpointContents& contents) {
  CheckpointWriter writer(device, folder, contents);
  writer.write_group(kWeightsGroup, contents.weights);
  if (!contents.optimizer_state.empty()) {
    writer.write_group(kOptimizerGroup, contents.optimizer_state);
  }
  if (contents.tokenizer != nullptr) writer.write_tokenizer(*contents.tokenizer);
  writer.write_manifest();
}

}  // namespace megalith
