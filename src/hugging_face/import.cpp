#include "hugging_face/import.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "hugging_face/config.h"
#include "hugging_face/tensor_map.h"

namespace megalith {
namespace {

/// The file that holds each tensor, by its key.
using Holders = std::map<std::string, std::shared_ptr<TensorFile>>;

std::vector<Path> list_shards(const Path& index) {
  const Json json = read_json_file(index);
  std::set<Path> paths;
  try {
    for (const Json& name : json.at("weight_map")) paths.insert(listed_path(index, name));
  } catch (const Json::exception& error) {
    refuse("{} is not an index of shards: {}", index.string(), error.what());
  }
  return {paths.begin(), paths.end()};
}

std::vector<Path> list_weight_files(const Path& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored));
  };
  if (has(kWeightsFile)) return {folder / kWeightsFile};
  if (has(kWeightsIndexFile)) return list_shards(folder / kWeightsIndexFile);
  if (has("pytorch_model.bin") || has("pytorch_model.bin.index.json")) {
    refuse(
        "{} has only pytorch_model.bin, which needs Python to read; write safetensors with "
        "transformers: AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder)",
        folder.string());
  }
  refuse("{} has no weights: neither {} nor {}", folder.string(), kWeightsFile, kWeightsIndexFile);
}

/// Causal masks and rotary frequencies, which older versions saved beside the weights.
bool is_buffer(std::string_view key) {
  return key.ends_with(".attn.bias") || key.ends_with(".attn.masked_bias") ||
         key.ends_with("rotary_emb.inv_freq");
}

Holders open_files(const Path& folder) {
  Holders holders;
  for (const Path& path : list_weight_files(folder)) {
    const auto file = std::make_shared<TensorFile>(path);
    for (const auto& [key, tensor] : file->open().tensors()) {
      if (is_buffer(key) || holders.emplace(key, file).second) continue;
      refuse("{} and {} both hold the tensor {}", holders[key]->path().string(), path.string(),
             key);
    }
  }
  return holders;
}

/// Takes the tensor `key` out of those that are left.
StoredBox take(Holders& holders, const std::string& key, const MappedTensor& tensor) {
  const auto file = holders.extract(key).mapped();
  file->open().tensor(key, tensor.extents);
  return {tensor.box, file, key, tensor.is_transposed};
}

/// The key under which the folder has a tensor, if it has it at all.
std::string find_key(const Holders& holders, const MappedTensor& tensor,
                     const ModelSettings& settings) {
  std::vector<std::string> keys = {tensor.key};
  if (const std::string_view prefix = body_prefix(settings); tensor.key.starts_with(prefix)) {
    keys.push_back(tensor.key.substr(prefix.size()));
  }
  if (settings.is_tied && tensor.name == "embedding.words") keys.emplace_back(kHeadKey);
  const auto found = std::ranges::find_if(keys, [&](auto& key) { return holders.contains(key); });
  return found == keys.end() ? "" : *found;
}

bool are_equal(const StoredBox& a, const StoredBox& b) {
  const bool equal = a.tensor().type == b.tensor().type && a.tensor().bytes == b.tensor().bytes;
  a.release_pages();
  b.release_pages();
  return equal;
}

}  // namespace

TensorSource import_weights(const Path& folder, const ModelSettings& settings) {
  Holders holders = open_files(folder);
  const std::vector<MappedTensor> tensors = map_tensors(settings);
  std::map<std::string, std::vector<StoredBox>> boxes;
  for (const MappedTensor& tensor : tensors) {
    const std::string key = find_key(holders, tensor, settings);
    if (key.empty()) refuse("{} lacks the tensor {}", folder.string(), tensor.key);
    boxes[tensor.name].push_back(take(holders, key, tensor));
  }
  if (const MappedTensor& words = tensors.front();
      settings.is_tied && holders.contains(kHeadKey) &&
      !are_equal(take(holders, kHeadKey, words), boxes[words.name].front())) {
    refuse("{} differs from {} in {}; set tie_word_embeddings to false in its {}", kHeadKey,
           words.key, folder.string(), kModelConfigFile);
  }
  if (!holders.empty()) {
    const auto& [key, file] = *holders.begin();
    refuse("{} has the tensor {}, for which the model of its {} has no use", file->path().string(),
           key, kModelConfigFile);
  }
  TensorSource source(folder.string());
  for (const MappedTensor& tensor : tensors) {
    if (!source.has(tensor.name)) source.add(tensor.name, tensor.shape, boxes[tensor.name]);
  }
  return source;
}

}  // namespace megalith
