#include "hugging_face/import.h"

#include <algorithm>

#include "base/error.h"
#include "hugging_face/config.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

/// Takes a tensor out of those that are left, under every key that the folder has for it.
std::vector<StoredBox> take(WeightFiles& files, const MappedTensor& tensor,
                            std::string_view body_prefix) {
  std::vector<std::string> keys = tensor.twins;
  keys.insert(keys.begin(), tensor.key);
  std::vector<StoredBox> found;
  for (std::string& key : keys) {
    if (!files.contains(key) && key.starts_with(body_prefix)) key.erase(0, body_prefix.size());
    if (!files.contains(key)) continue;
    const auto file = files.extract(key).mapped();
    file->open().tensor(key, tensor.extents);
    found.push_back({tensor.box, file, key, tensor.is_transposed});
  }
  return found;
}

void check_copies(const Path& folder, const MappedTensor& tensor,
                  const std::vector<StoredBox>& copies) {
  if (copies.empty() && !tensor.is_absent)
    refuse("{} lacks the tensor {}", folder.string(), tensor.key);
  for (const StoredBox& copy : copies) {
    if (tensor.is_absent && copy.tensor().bytes.find_first_not_of('\0') != std::string_view::npos)
      refuse("{} in {} is not zero, and only zeros are supported", copy.key, folder.string());
    if (&copy != &copies.front() && !are_equal(copy, copies.front())) {
      refuse(
          "{} differs from {} in {}; if it is the head's, set tie_word_embeddings to false in its "
          "{}",
          copy.key, copies.front().key, folder.string(), kModelConfigFile);
    }
  }
}

/// A wrong config could ask for more tensors than memory can list.
void check_tensor_count(const Path& folder, const ModelSettings& settings, int64_t tensors) {
  const int64_t parts = settings.blocks() + settings.experts.count_before(settings.blocks());
  if (parts <= tensors) return;
  refuse("{} has {} tensors, too few for the {} blocks and experts of its {}", folder.string(),
         tensors, parts, kModelConfigFile);
}

}  // namespace

ImportedModel import_model(const Path& folder) {
  ImportedModel model{read_model_config(folder), TensorSource(folder.string())};
  WeightFiles files = open_weight_files(folder);
  const ModelType type = type_of(model.settings);
  if (type.settle != nullptr) type.settle(files, model.settings);
  check_tensor_count(folder, model.settings, std::ssize(files));
  std::map<std::string, std::pair<Shape, std::vector<StoredBox>>> parameters;
  for (const MappedTensor& tensor : map_tensors(model.settings)) {
    const std::vector<StoredBox> copies = take(files, tensor, type.body_prefix);
    check_copies(folder, tensor, copies);
    if (tensor.is_absent) continue;
    auto& [shape, boxes] = parameters[tensor.name];
    shape = tensor.shape;
    boxes.push_back(copies.front());
  }
  if (!files.empty()) {
    const auto& [key, file] = *files.begin();
    refuse("{} has the tensor {}, for which the model of its {} has no use", file->path().string(),
           key, kModelConfigFile);
  }
  for (const auto& [name, stored] : parameters)
    model.weights.add(name, stored.first, stored.second);
  return model;
}

}  // namespace megalith
