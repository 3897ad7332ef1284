#include "hugging_face/model_type.h"

namespace megalith {

ModelType type_of(const ModelSettings& settings) {
  if (settings.family == Family::kBert) return bert_type();
  if (settings.family == Family::kT5) return t5_type();
  if (settings.family == Family::kBart) return bart_type();
  return settings.positions == Positions::kRotary ? llama_type() : gpt2_type();
}

std::vector<MappedTensor> map_tensors(const ModelSettings& settings) {
  std::vector<MappedTensor> tensors;
  type_of(settings).map({settings, tensors});
  return tensors;
}

}  // namespace megalith
