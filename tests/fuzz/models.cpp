// Stored models: safetensors, checkpoints and Hugging Face folders. Lengths and checksums are made
// to fit, or no changed input would get past them.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/manifest.h"
#include "config/origin.h"
#include "device/cpu/cpu_device.h"
#include "fuzz/fuzz.h"
#include "models/hugging_face.h"
#include "support/models.h"

namespace megalith::fuzz {
namespace {

constexpr int64_t kMostElementsRead = 4096;

/// In an input, a header may end with a line end in place of starting with its length.
std::string with_header_length(const std::string& bytes) {
  const uint64_t length = bytes.find('\n');
  if (!bytes.starts_with('{') || length == std::string::npos) return bytes;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) +
         bytes.substr(0, length) + bytes.substr(length + 1);
}

std::string without_header_length(const std::string& bytes) {
  const size_t length = static_cast<uint8_t>(bytes[0]) + 256 * static_cast<uint8_t>(bytes[1]);
  return bytes.substr(sizeof(uint64_t)).insert(length, "\n");
}

Files model_files_in(std::string_view input) {
  Files files = files_in(input);
  for (auto& [name, bytes] : files) {
    if (name.ends_with(".safetensors")) bytes = with_header_length(bytes);
  }
  return files;
}

void read_tensor(const TensorSource& source, const std::string& name, Shape shape) {
  source.require(name, shape);
  if (shape.size() == 0 || shape.size() > kMostElementsRead) return;
  std::vector<float> values(shape.size());
  source.read(name, {0, 0, shape}, values.data());
}

void read_safetensors(std::string_view input) {
  put("file", with_header_length(std::string(input)));
  const SafetensorsFile file("file");
  for (const auto& [key, tensor] : file.tensors())
    hash_bytes(file.tensor(key, tensor.extents).bytes);
}

Inputs safetensors_seeds() {
  const std::string file = R"({"__metadata__":{"format":"pt"},)"
                           R"("a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},)"
                           R"("b":{"dtype":"BF16","shape":[],"data_offsets":[8,10]}})"
                           "\n0123456789";
  return {file, with_header_length(file)};
}

void fit_checksums(Files& files) {
  Json manifest = parse_json(files[kManifestFile], kManifestFile);
  if (!manifest.is_object()) return;
  for (const auto& [name, bytes] : files) {
    if (!manifest["files"].contains(name) || !manifest["files"][name].is_object()) continue;
    Json& entry = manifest["files"][name];
    entry["xxh3"] = to_hex(hash_bytes(bytes));
    entry.emplace("bytes", bytes.size());
  }
  manifest.erase("checksum");
  const std::string checksum = manifest_checksum(manifest);
  manifest["checksum"] = checksum;
  files[kManifestFile] = to_json_line(manifest);
}

void read_checkpoint(std::string_view input) {
  Files files = model_files_in(input);
  fit_checksums(files);
  put(files);
  World world;
  const Origin origin = find_origin(world, {.load = "."});
  if (!origin.optimizer) return;
  const Checkpoint& checkpoint = *origin.optimizer;
  checkpoint.find_damage();
  for (const auto& [group, source] : {std::pair(kWeightsGroup, origin.model->weights),
                                      {kOptimizerGroup, checkpoint.optimizer_state(world)}}) {
    for (const auto& [name, entry] : checkpoint.manifest().value(group, Json::object_t())) {
      read_tensor(source, name, shape_of(entry));
    }
  }
}

Inputs checkpoint_seeds() {
  World world;
  CpuDevice device(1);
  const std::vector<float> values(6, 1);
  std::vector<PlacedTensor> halves;
  for (const int64_t row : {0, 2}) {
    halves.push_back(
        {"w", Placement::rows({4, 3}, {{{row, 2}}}), device.empty(DType::kF32, {2, 3})});
    device.upload(values.data(), halves.back().local);
  }
  const TokenizerFiles tokenizer{"NullTokenizer", {{"vocab_size.txt", "2"}}};
  const Json training = {{"seq_length", 2}, {"progress", to_json(Progress())}};
  write_checkpoint(world, device, ".",
                   {7, to_json(*test_model()), training, &tokenizer, halves, halves});

  Files files;
  Json manifest = read_json_file(kManifestFile);
  for (const auto& [name, entry] : manifest["files"].items()) {
    files[name] = read_file(name);
    if (name.ends_with(".safetensors")) files[name] = without_header_length(files[name]);
    entry = Json::object();
  }
  files[kManifestFile] = to_json_line(manifest);
  return {joined(files)};
}

void read_saved_settings(std::string_view input) {
  const Json saved = parse_json(input, "it");
  if (!saved.is_array() || saved.size() != 3) return;
  const Json model = to_json(*model_from_json(saved[0], "it"));
  expect(to_json(*model_from_json(model, "it")) == model, "a model's settings survive a save");
  const Json progress = to_json(progress_from(saved[1], "it"));
  expect(to_json(progress_from(progress, "it")) == progress, "counters survive a save");
  resume_recipe({}, saved[2], RecipeSource::kCheckpoint, "it");
}

Inputs saved_settings_seeds() {
  const ModelConfigPtr mixture = test_model(
      {{"experts", {{"counts", {1, 2}}}}, {"rotary_scaling_factor", 8}, {"padding_id", 0}});
  Recipe recipe;
  recipe.deepspeed_schedule.kind = DeepSpeedSchedule::Kind::kWarmup;
  const Progress progress{.iteration = 3,
                          .loss_scale = LossScale(),
                          .spikes = {SkippedBatches()},
                          .spike_detector = {{2.5}, {1}},
                          .rollback_checkpoints = {2}};
  return {
      to_json_line(Json::array({to_json(*test_model()), to_json(Progress()), to_json(Recipe())})),
      to_json_line(Json::array({to_json(*mixture), to_json(progress), to_json(recipe)}))};
}

void read_config_alone(std::string_view input) {
  put(kModelConfigFile, input);
  const ModelConfigPtr model = read_model_config(".");
  make_model_config(*model, special_ids_in(read_generation_config("."), model->vocabulary.size),
                    DType::kF32);
}

Inputs config_seeds() {
  const std::string start = R"({"hidden_size":2,"num_hidden_layers":1,"vocab_size":3,)"
                            R"("num_attention_heads":1,"eos_token_id":[1,2],)";
  const std::string positions = start + R"("max_position_embeddings":2,"model_type":)";
  const std::string usual =
      start + R"("max_position_embeddings":2,"intermediate_size":2,"model_type":)";
  return {
      positions + R"("gpt2","n_inner":2})",
      usual + R"("bert","pad_token_id":0})",
      usual +
          R"("llama","rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4}})",
      usual + R"("mixtral","num_key_value_heads":1,"num_local_experts":2})",
      usual +
          R"("qwen3","num_key_value_heads":1,"head_dim":2,"use_sliding_window":true,"layer_types":["sliding_attention"]})",
      start +
          R"("model_type":"t5","d_model":2,"d_kv":2,"d_ff":2,"num_layers":1,"num_heads":1,"relative_attention_num_buckets":4})",
      positions +
          R"("bart","encoder_layers":1,"decoder_layers":1,"encoder_ffn_dim":1,"decoder_ffn_dim":1,)"
          R"("encoder_attention_heads":1,"decoder_attention_heads":1})"};
}

void read_model_folder(std::string_view input) {
  put(model_files_in(input));
  const ImportedModel model = import_model(".");
  special_ids_in(read_generation_config("."), model.config->vocabulary.size);
  for (const MappedTensor& tensor : map_tensors(*model.config)) {
    for (const TensorPart& part : tensor.parts) read_tensor(model.weights, part.name, part.shape);
  }
}

Inputs model_folder_seeds() {
  Inputs seeds;
  for (const std::string& config : config_seeds()) {
    put(kModelConfigFile, config);
    std::vector<TensorHeader> headers;
    for (const MappedTensor& tensor : map_tensors(*read_model_config("."))) {
      if (!tensor.parts.empty()) headers.push_back({tensor.key, DType::kBF16, tensor.extents});
    }
    SafetensorsWriter writer("part", headers);
    for (const TensorHeader& header : headers) writer.write(std::string(header.bytes(), '0'));
    writer.commit();
    const bool has_index = seeds.size() % 2 == 0;
    Files files = {
        {kModelConfigFile, config},
        {has_index ? "1.safetensors" : kWeightsFile, without_header_length(read_file("part"))}};
    if (has_index) files[kWeightsIndexFile] = R"({"weight_map": {"any": "1.safetensors"}})";
    seeds.push_back(joined(files));
  }
  return seeds;
}

}  // namespace

Subject model_parsers() {
  return {{'s', read_safetensors, safetensors_seeds},
          {'c', read_checkpoint, checkpoint_seeds},
          {'r', read_saved_settings, saved_settings_seeds},
          {'j', read_config_alone, config_seeds},
          {'h', read_model_folder, model_folder_seeds}};
}

}  // namespace megalith::fuzz
