// What the Hugging Face types with experts share: keys of config.json, and the names of tensors.
#pragma once

#include "models/hugging_face.h"

namespace megalith::gpt {

/// Reads Mixtral's keys about experts, with the defaults of the type. `intermediate_size` is their
/// width.
void read_experts_in_every_layer(const ConfigFields& config, ModelConfig& model, int64_t count,
                                 int64_t top_k);
Json write_experts_in_every_layer(const ModelConfig& model);

/// What transformers assumes where the config of a Qwen with experts is silent.
struct QwenExperts {
  int64_t count;
  int64_t top_k;
  int64_t width;
  int64_t shared_width = 0;  ///< 0 if the type has no shared expert, which otherwise has a gate.
  bool normalises = false;
};

/// Reads all of a Qwen's keys about experts.
void read_qwen_experts(const ConfigFields& config, ModelConfig& model, const QwenExperts& usual);
Json write_qwen_experts(const ModelConfig& model, const QwenExperts& usual);

/// Maps a block's `mlp`: a gated MLP if `count` is 1, and otherwise the router `gate`, `experts`,
/// and the shared expert if the model has one.
void map_feed_forward(const TensorMap& block, int64_t count,
                      const std::string& shared_module = "shared_expert");

}  // namespace megalith::gpt
