// The writing half of checkpoint.h.
#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/box_index.h"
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

Json describe_file(const FileDigest& digest) {
  return {{"bytes", digest.bytes}, {"xxh3", to_hex(digest.hash)}};
}

/// Writes a small file, and lists it.
void add_file(const Path& folder, const std::string& name, std::string_view bytes, Json& manifest) {
  write_file(folder / name, bytes);
  manifest["files"][name] = describe_file({std::ssize(bytes), hash_bytes(bytes)});
}

/// Writes the files of one rank, and describes them for the first. The description is like a
/// manifest, but has four numbers for each of a tensor's boxes: its row, its column and its shape.
class PartWriter {
 public:
  PartWriter(Device& device, Path folder, int rank)
      : device_(device), folder_(std::move(folder)), rank_(rank) {}

  const Json& manifest() const { return manifest_; }

  void write_group(const std::string& group, std::span<const PlacedTensor> tensors) {
    if (tensors.empty()) return;
    const std::string file = part_file(group, rank_);
    SafetensorsWriter writer(folder_ / file, list_boxes(group, tensors));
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
  std::vector<TensorHeading> list_boxes(const std::string& group,
                                        std::span<const PlacedTensor> tensors) {
    std::vector<TensorHeading> headings;
    for (const PlacedTensor& tensor : tensors) {
      Json& entry = manifest_[group][tensor.name];
      entry["shape"] = {tensor.placement.global.rows, tensor.placement.global.columns};
      entry.emplace("boxes", Json::array());
      for (const Piece& piece : tensor.placement.pieces) {
        const Box& box = piece.global;
        const auto [rows, columns] = box.shape;
        headings.push_back({key_of(tensor.name, tensor.placement.global, box),
                            tensor.local.type(),
                            {rows, columns}});
        for (const int64_t number : {box.row, box.column, rows, columns})
          entry["boxes"].push_back(number);
      }
    }
    return headings;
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

void write_manifest(const Path& folder, const CheckpointContents& contents,
                    std::span<const std::string> parts) {
  Json manifest{{"format_version", kFormatVersion},
                {"iteration", contents.iteration},
                {"model", to_json(contents.model)},
                {"training", contents.training}};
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
  const std::vector<std::string> parts = world.gather(to_json_line(writer.manifest()));
  world.together([&] {
    if (world.is_first()) write_manifest(folder, contents, parts);
  });
}

}  // namespace megalith
