#include "hugging_face/weight_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/bus_errors.h"
#include "base/error.h"
#include "base/json.h"

namespace megalith {
namespace {

std::vector<Path> list_shards(const Path& index) {
  const Json json = read_json_file(index);
  std::set<Path> paths;
  try {
    for (const Json& name : json.at("weight_map")) paths.insert(listed_path(index, name));
  } catch (const Json::exception& error) {
    refuse("{} is not an index of shards: {}", index.string(), reason_of(error));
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
        "transformers, as in AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder)",
        folder.string());
  }
  refuse("{} has no weights: neither {} nor {}", folder.string(), kWeightsFile, kWeightsIndexFile);
}

bool is_buffer(std::string_view key) {
  const auto endings = {".attention.bias",     ".attention.masked_bias",
                        ".attn.bias",          ".attn.masked_bias",
                        "rotary_emb.inv_freq", ".position_ids",
                        "coder.version",       ".EncDecAttention.relative_attention_bias.weight"};
  return std::ranges::any_of(endings, [&](const char* ending) { return key.ends_with(ending); });
}

}  // namespace

WeightFiles open_weight_files(const Path& folder) {
  WeightFiles holders;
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

bool are_equal(const StoredBox& a, const StoredBox& b) {
  const auto block_of = [](const StoredBox& stored, size_t first) {
    return read_mapped(stored.file->path(), stored.tensor().bytes.substr(first, kMiB));
  };
  const size_t size = a.tensor().bytes.size();
  bool equal = a.tensor().type == b.tensor().type && size == b.tensor().bytes.size();
  for (size_t first = 0; equal && first < size; first += kMiB)
    equal = block_of(a, first) == block_of(b, first);
  a.release_pages();
  b.release_pages();
  return equal;
}

}  // namespace megalith
