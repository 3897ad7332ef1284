#include "hugging_face/export.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/draft_folder.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

struct Shard {
  std::vector<MappedTensor> tensors;
  std::vector<TensorHeading> headings;
  int64_t bytes = 0;
};

std::vector<Shard> plan_shards(const ExportedModel& model, const ExportSettings& settings) {
  std::vector<Shard> shards;
  for (const MappedTensor& tensor : map_tensors(model.settings)) {
    if (!tensor.is_absent) model.weights.require(tensor.name, tensor.shape);
    const TensorHeading heading{tensor.key, settings.type, tensor.extents};
    if (shards.empty() || shards.back().bytes + heading.bytes() > settings.shard_bytes) {
      shards.emplace_back();
    }
    shards.back().tensors.push_back(tensor);
    shards.back().headings.push_back(heading);
    shards.back().bytes += heading.bytes();
  }
  return shards;
}

/// The values of some whole rows of their tensor.
std::vector<float> read_band(const TensorSource& weights, const MappedTensor& tensor,
                             const Box& band) {
  const auto [rows, columns] = band.shape;
  const Box& box = tensor.box;
  std::vector<float> values(rows * columns);
  if (tensor.is_absent) return values;
  if (!tensor.is_transposed) {
    weights.read(tensor.name, {box.row + band.row, box.column, band.shape}, values.data());
    return values;
  }
  std::vector<float> ours(values.size());
  weights.read(tensor.name, {box.row, box.column + band.row, {columns, rows}}, ours.data());
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) values[i * columns + j] = ours[j * rows + i];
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

void write_shard(const Path& path, const Shard& shard, const TensorSource& weights, DType type) {
  SafetensorsWriter writer(path, shard.headings);
  std::string bytes;
  for (const MappedTensor& tensor : shard.tensors) {
    Shape theirs = tensor.box.shape;
    if (tensor.is_transposed) std::swap(theirs.rows, theirs.columns);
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

/// Whether the output exists, as an empty folder. Refuses anything else that has its name.
bool is_empty_folder(const Path& output) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(output, ignored))) return false;
  if (!fs::is_directory(output, ignored) || !fs::is_empty(output, ignored)) {
    refuse("--output {} exists and is not an empty folder; remove it, or choose another name",
           output.string());
  }
  return true;
}

/// The config comes last, so that nothing takes the folder for a model before it is one.
void move_files(const Path& from, const Path& to) {
  for (const Path& file : std::vector<Path>(fs::directory_iterator(from), {})) {
    if (file.filename() != kModelConfigFile) fs::rename(file, to / file.filename());
  }
  fs::rename(from / kModelConfigFile, to / kModelConfigFile);
  sync_folder(to);
}

}  // namespace

std::string export_model(const ExportedModel& model, const ExportSettings& settings) {
  const Json config = make_model_config(model.settings, model.marks, settings.type);
  const std::vector<Shard> shards = plan_shards(model, settings);
  Path output = settings.output;
  if (!output.has_filename()) output = output.parent_path();  // It ended with a slash.
  // A folder that exists may be a mount point or a working directory, so it is not replaced.
  const bool exists = is_empty_folder(output);
  const DraftFolder draft(
      fmt::format("{}.{}.partial", (exists ? output / "export" : output).string(), getpid()));
  write_weights(draft.path(), shards, model.weights, settings.type);
  for (const auto& [name, bytes] : model.tokenizer_files) write_file(draft.path() / name, bytes);
  write_file(draft.path() / kGenerationConfigFile,
             to_json_text(make_generation_config(model.marks)));
  write_file(draft.path() / kModelConfigFile, to_json_text(config));
  if (exists) {
    move_files(draft.path(), output);
  } else {
    draft.commit_as(output);
  }
  return config.at("model_type");
}

}  // namespace megalith
