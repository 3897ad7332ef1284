#include "hugging_face/import.h"

#include "base/bus_errors.h"
#include "base/error.h"
#include "hugging_face/config_fields.h"

namespace megalith {
namespace {

/// Takes a tensor out of those that are left, under every key that the folder has for it.
std::vector<StoredBox> take_copies(WeightFiles& files, const MappedTensor& tensor,
                                   std::string_view body_prefix) {
  std::vector<std::string> keys = tensor.aliases;
  keys.insert(keys.begin(), tensor.key);
  keys.insert(keys.end(), tensor.copies.begin(), tensor.copies.end());
  std::vector<StoredBox> found;
  for (std::string& key : keys) {
    if (!files.contains(key) && key.starts_with(body_prefix)) key.erase(0, body_prefix.size());
    if (!files.contains(key)) continue;
    const auto file = files.extract(key).mapped();
    file->open().tensor(key, tensor.extents);
    found.push_back({.file = file, .key = key});
  }
  return found;
}

void check_copies(const Path& folder, const MappedTensor& tensor,
                  const std::vector<StoredBox>& copies) {
  const bool must_be_zero = tensor.parts.empty();
  if (copies.empty() && !must_be_zero)
    refuse("{} lacks the tensor {}", folder.string(), tensor.key);
  for (const StoredBox& copy : copies) {
    if (must_be_zero &&
        read_mapped(copy.file->path(), copy.tensor().bytes).find_first_not_of('\0') !=
            std::string_view::npos)
      refuse("{} in {} is not zero, and only zeros are supported", copy.key, folder.string());
    if (&copy != &copies.front() && !are_equal(copy, copies.front())) {
      refuse(
          "{} differs from {} in {}; if it is the head's, set tie_word_embeddings to false in its "
          "{}",
          copy.key, copies.front().key, folder.string(), kModelConfigFile);
    }
  }
}

}  // namespace

TensorSource import_tensors(const Path& folder, WeightFiles files,
                            std::span<const MappedTensor> tensors, std::string_view body_prefix) {
  std::map<std::string, std::pair<Shape, std::vector<StoredBox>>> parameters;
  for (const MappedTensor& tensor : tensors) {
    const std::vector<StoredBox> copies = take_copies(files, tensor, body_prefix);
    check_copies(folder, tensor, copies);
    const int64_t stride = tensor.extents.back();
    for (const TensorPart& part : tensor.parts) {
      auto& [shape, boxes] = parameters[part.name];
      shape = part.shape;
      boxes.push_back({part.box, copies.front().file, copies.front().key, part.is_transposed,
                       part.row * stride + part.column, stride, part.column_step});
    }
  }
  if (!files.empty()) {
    const auto& [key, file] = *files.begin();
    refuse("{} has the tensor {}, for which the model of its {} has no use", file->path().string(),
           key, kModelConfigFile);
  }
  TensorSource weights(folder.string());
  for (const auto& [name, stored] : parameters) weights.add(name, stored.first, stored.second);
  return weights;
}

}  // namespace megalith
