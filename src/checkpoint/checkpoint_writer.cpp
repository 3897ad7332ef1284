// Writes a checkpoint: each rank's safetensors files, then the indices and the manifest.
#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/box_index.h"
#include "checkpoint/manifest.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

Json describe_file(const FileDigest& digest) {
  return {{"bytes", digest.bytes}, {"xxh3", to_hex(digest.hash)}};
}

/// Writes a small file, and adds it to the manifest.
void add_file(const Path& folder, const std::string& name, std::string_view bytes, Json& manifest) {
  write_file(folder / name, bytes);
  manifest["files"][name] = describe_file({std::ssize(bytes), hash_bytes(bytes)});
}

/// Writes one rank's files, and describes them for rank 0. The description is like a manifest, with
/// four numbers for each box: row, column, rows and columns.
class PartWriter {
 public:
  PartWriter(TensorMemory& memory, Path folder, int rank, std::stop_token stop)
      : memory_(memory), folder_(std::move(folder)), rank_(rank), stop_(std::move(stop)) {}

  const Json& manifest() const { return manifest_; }

  void write_group(const std::string& group, std::span<const PlacedTensor> in_memory,
                   std::span<const PlacedTensor> on_host) {
    std::vector<PlacedTensor> tensors(in_memory.begin(), in_memory.end());
    tensors.insert(tensors.end(), on_host.begin(), on_host.end());
    if (tensors.empty()) return;
    const std::string file = part_file(group, rank_);
    SafetensorsWriter writer(folder_ / file, list_boxes(group, tensors));
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [name, placement, local] = tensors[i];
      for (const Piece& piece : placement.pieces) {
        for (const Box& band : bands_of(piece.local)) {
          if (stop_.stop_requested()) fail("the save was cancelled");
          const std::string_view bytes = bytes_of(local.slice(band), i >= in_memory.size());
          if (group == kWeightsGroup) check_finite(name, local.type(), bytes);
          writer.write(bytes);
        }
      }
    }
    manifest_["files"][file] = describe_file(writer.commit());
  }

  void write_tokenizer(const TokenizerFiles& tokenizer) {
    make_folder(folder_ / kTokenizerFolder);
    manifest_["tokenizer"] = {{"type", tokenizer.type}, {"files", Json::array()}};
    for (const auto& [name, bytes] : tokenizer.contents) {
      add_file(folder_, kTokenizerFolder + name, bytes, manifest_);
      manifest_["tokenizer"]["files"].push_back(name);
    }
  }

 private:
  std::vector<TensorHeader> list_boxes(const std::string& group,
                                       std::span<const PlacedTensor> tensors) {
    std::vector<TensorHeader> headers;
    for (const PlacedTensor& tensor : tensors) {
      Json& entry = manifest_[group][tensor.name];
      entry["shape"] = {tensor.placement.global.rows, tensor.placement.global.columns};
      entry.emplace("boxes", Json::array());
      for (const Piece& piece : tensor.placement.pieces) {
        const Box& box = piece.global;
        const auto [rows, columns] = box.shape;
        headers.push_back({key_of(tensor.name, tensor.placement.global, box),
                           tensor.local.type(),
                           {rows, columns}});
        for (const int64_t number : {box.row, box.column, rows, columns})
          entry["boxes"].push_back(number);
      }
    }
    return headers;
  }

  /// The result is valid until the next call.
  std::string_view bytes_of(const Tensor& band, bool is_on_host) {
    if (is_on_host || (band.is_contiguous() && dynamic_cast<CpuDevice*>(&memory_) != nullptr))
      return {band.data<char>(), static_cast<size_t>(band.bytes())};
    bytes_.resize(band.bytes());
    const int64_t rows_at_once = band.is_contiguous() ? band.rows() : 1;
    const int64_t row_bytes = band.columns() * size_of(band.type());
    for (int64_t row = 0; row < band.rows(); row += rows_at_once)
      memory_.download(band.row_range(row, rows_at_once), &bytes_[row * row_bytes]);
    return bytes_;
  }

  /// A model that has diverged must not become the latest checkpoint, and have the others pruned.
  void check_finite(const std::string& name, DType type, std::string_view bytes) {
    values_.resize(std::ssize(bytes) / size_of(type));
    widen(bytes.data(), type, values_.data(), std::ssize(values_));
    if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); })) {
      fail("the weights {} are not finite", name);
    }
  }

  TensorMemory& memory_;
  Path folder_;
  int rank_;
  std::stop_token stop_;
  Json manifest_ = Json::object();
  std::string bytes_;
  std::vector<float> values_;
};

/// The boxes of one group's tensors, from all ranks.
class GroupIndex {
 public:
  void add(const Json& tensors, int64_t rank) {
    for (const auto& [name, entry] : tensors.items()) {
      auto& [shape, boxes] = tensors_.try_emplace(name, Tiles{shape_of(entry)}).first->second;
      expect(shape == shape_of(entry), "the ranks agree on the shapes of their tensors");
      const auto numbers = entry.at("boxes").get<std::vector<int64_t>>();
      for (size_t i = 0; i < numbers.size(); i += 4) {
        boxes.push_back({{numbers[i], numbers[i + 1], {numbers[i + 2], numbers[i + 3]}}, rank});
      }
    }
  }

  void write(const Path& folder, const std::string& group, Json& manifest) {
    std::vector<IndexedBox> all;
    for (auto& [name, tiles] : tensors_) {
      auto& [shape, boxes] = tiles;
      if (!is_tiling(boxes, shape)) {
        fail("the ranks' boxes of the tensor {} do not cover it exactly once", name);
      }
      order_boxes(boxes);
      manifest[group][name] = {{"shape", {shape.rows, shape.columns}},
                               {"first_box", all.size()},
                               {"boxes", boxes.size()}};
      all.insert(all.end(), boxes.begin(), boxes.end());
    }
    const std::string_view bytes(reinterpret_cast<const char*>(all.data()),
                                 std::span(all).size_bytes());
    add_file(folder, index_file(group), bytes, manifest);
  }

 private:
  struct Tiles {
    Shape shape;
    std::vector<IndexedBox> boxes;
  };

  std::map<std::string, Tiles> tensors_;
};

}  // namespace

std::string write_part(TensorMemory& memory, const Path& folder, int rank,
                       const CheckpointContents& contents, const std::stop_token& stop) {
  PartWriter writer(memory, folder, rank, stop);
  writer.write_group(kWeightsGroup, contents.weights, contents.host_weights);
  writer.write_group(kOptimizerGroup, contents.optimizer_state, contents.host_optimizer_state);
  if (rank == 0 && contents.tokenizer != nullptr) writer.write_tokenizer(*contents.tokenizer);
  return to_json_line(writer.manifest());
}

void write_manifest(const Path& folder, const CheckpointContents& contents,
                    std::span<const std::string> parts) {
  Json manifest{{"format_version", kFormatVersion},
                {"iteration", contents.iteration},
                {"model", contents.model},
                {"training", contents.training}};
  if (contents.lineage != nullptr) manifest["lineage"] = to_json(*contents.lineage);
  std::map<std::string, GroupIndex> indices;
  for (int64_t rank = 0; rank < std::ssize(parts); ++rank) {
    const Json part = parse_json(parts[rank], "a rank's part of the manifest");
    for (const auto& [key, value] : part.items()) {
      if (key == kWeightsGroup || key == kOptimizerGroup) {
        indices[key].add(value, rank);
      } else {
        manifest[key].update(value);
      }
    }
  }
  for (auto& [group, index] : indices) index.write(folder, group, manifest);
  const std::string checksum = manifest_checksum(manifest);
  manifest["checksum"] = checksum;
  write_file(folder / kManifestFile, to_json_text(manifest));
}

void write_checkpoint(World& world, TensorMemory& memory, const Path& folder,
                      const CheckpointContents& contents) {
  std::string part;
  world.together([&] { part = write_part(memory, folder, world.rank(), contents); });
  const std::vector<std::string> parts = world.gather(part);
  world.together([&] {
    if (world.is_first()) write_manifest(folder, contents, parts);
  });
}

}  // namespace megalith
