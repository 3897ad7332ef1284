#include "hugging_face/export.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "hugging_face/export_folder.h"

namespace megalith {
namespace {

DType type_in_export(const MappedTensor& tensor, DType usual) {
  return tensor.is_fp32 ? DType::kF32 : usual;
}

struct Shard {
  std::vector<MappedTensor> tensors;
  std::vector<TensorHeader> headers;
  int64_t bytes = 0;
};

std::vector<Shard> plan_shards(const ExportedModel& model, const ExportSettings& settings) {
  std::vector<Shard> shards;
  std::vector<MappedTensor> tensors = model.tensors;
  for (const MappedTensor& tensor : model.tensors) {
    for (const std::string& key : tensor.copies) tensors.emplace_back(tensor).key = key;
  }
  for (const MappedTensor& tensor : tensors) {
    for (const TensorPart& part : tensor.parts) model.weights.require(part.name, part.shape);
    const TensorHeader header{tensor.key, type_in_export(tensor, settings.type), tensor.extents};
    if (shards.empty() || shards.back().bytes + header.bytes() > settings.shard_bytes) {
      shards.emplace_back();
    }
    shards.back().tensors.push_back(tensor);
    shards.back().headers.push_back(header);
    shards.back().bytes += header.bytes();
  }
  return shards;
}

/// Puts some whole rows of an exported tensor together from our parameters.
std::vector<float> read_band(const TensorSource& weights, const MappedTensor& tensor,
                             const Box& band) {
  std::vector<float> values(band.shape.size());
  for (const TensorPart& part : tensor.parts) {
    const auto oriented = [&](Shape shape) {
      return part.is_transposed ? Shape{shape.columns, shape.rows} : shape;
    };
    const Box theirs = intersect(band, {part.row, part.column, oriented(part.box.shape)});
    const auto [rows, columns] = theirs.shape;
    if (rows <= 0) continue;
    const Shape skipped = oriented({theirs.row - part.row, 0});
    std::vector<float> ours(rows * columns);
    weights.read(
        part.name,
        {part.box.row + skipped.rows, part.box.column + skipped.columns, oriented(theirs.shape)},
        ours.data());
    if (part.offset != 0) {
      for (float& value : ours) value += part.offset;
    }
    for (int64_t i = 0; i < rows; ++i) {
      float* out = &values[(theirs.row - band.row + i) * band.shape.columns + theirs.column];
      for (int64_t j = 0; j < columns; ++j)
        out[j * part.column_step] = ours[part.is_transposed ? j * rows + i : i * columns + j];
    }
  }
  return values;
}

void check_fits_fp16(std::span<const float> values, const std::string& key) {
  constexpr float kRoundsToInfinity = 65520;
  const auto large =
      std::ranges::find_if(values, [](float x) { return std::fabs(x) >= kRoundsToInfinity; });
  if (large != values.end()) {
    refuse("{} holds {}, which is too large for --dtype fp16; use bf16 or fp32", key, *large);
  }
}

void write_shard(const Path& path, const Shard& shard, const TensorSource& weights, DType usual) {
  SafetensorsWriter writer(path, shard.headers);
  std::string bytes;
  for (const MappedTensor& tensor : shard.tensors) {
    const DType type = type_in_export(tensor, usual);
    const Extents& extents = tensor.extents;
    const Shape theirs{
        std::reduce(extents.begin(), extents.end() - 1, int64_t{1}, std::multiplies()),
        extents.back()};
    for (const Box& band : bands_of({0, 0, theirs})) {
      const std::vector<float> values = read_band(weights, tensor, band);
      if (type == DType::kF16) check_fits_fp16(values, tensor.key);
      bytes.resize(values.size() * size_of(type));
      narrow(values.data(), bytes.data(), type, std::ssize(values));
      writer.write(bytes);
    }
  }
  writer.commit();
}

void write_weights(const Path& folder, std::span<const Shard> shards, const TensorSource& weights,
                   DType type) {
  if (shards.size() == 1) return write_shard(folder / kWeightsFile, shards[0], weights, type);
  Json index;
  int64_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_shard(folder / name, shards[i], weights, type);
    for (const MappedTensor& tensor : shards[i].tensors) index["weight_map"][tensor.key] = name;
    bytes += shards[i].bytes;
  }
  index["metadata"]["total_size"] = bytes;
  write_file(folder / kWeightsIndexFile, to_json_text(index));
}

void write_text_files(const Path& folder, const ExportedModel& model) {
  for (const auto& [name, bytes] : model.tokenizer_files) {
    make_folder((folder / name).parent_path());
    write_file(folder / name, bytes);
  }
  Json generation = model.generation_config != nullptr ? *model.generation_config : Json::object();
  set_special_ids(generation, model.special_ids);
  write_file(folder / kGenerationConfigFile, to_json_text(generation));
}

}  // namespace

void export_model(const ExportedModel& model, const Json& config, const ExportSettings& settings) {
  const std::vector<Shard> shards = plan_shards(model, settings);
  const ExportFolder folder(settings.output);
  write_weights(folder.draft(), shards, model.weights, settings.type);
  write_text_files(folder.draft(), model);
  folder.commit(config);
}

void export_adapter(const ExportedModel& model, const Json& adapter_config,
                    const ExportSettings& settings) {
  ExportSettings unsharded = settings;
  unsharded.shard_bytes = std::numeric_limits<int64_t>::max();
  const Shard all = plan_shards(model, unsharded).at(0);
  const ExportFolder folder(settings.output);
  write_shard(folder.draft() / kAdapterWeightsFile, all, model.weights, settings.type);
  write_file(folder.draft() / kAdapterConfigFile, to_json_text(adapter_config));
  write_text_files(folder.draft(), model);
  folder.commit_adapter();
}

}  // namespace megalith
