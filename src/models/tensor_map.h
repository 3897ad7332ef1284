// The words in which a Hugging Face type says where its tensors lie in our parameters. Both sides
// pair RoPE's channels as first half and second half, so no rows are permuted for that.
#pragma once

#include <string>
#include <vector>

#include "hugging_face/weight_files.h"
#include "models/model_config.h"

namespace megalith {

/// Their linear layer, as so many rows of one of ours.
struct LinearPart {
  std::string module;
  int64_t rows;
};

/// Their modules for the projections of one attention layer.
struct AttentionModules {
  std::string query;
  std::string key;
  std::string value;
  std::string output;
};

/// Adds the tensors of modules that share a prefix on each side. Each method takes our name first.
struct TensorMap {
  const ModelConfig& model;
  std::vector<MappedTensor>& tensors;
  std::string ours;
  std::string theirs;
  bool has_biases = model.has_biases;  ///< Whether their linear layers have them.
  bool is_transposed = false;          ///< Whether their matrices are [inputs, outputs].
  bool has_zero_centered_norms =
      false;  ///< Whether their norms' weights are 1 less than the gains.

  TensorMap within(std::string_view our_prefix, std::string_view their_prefix) const;

  /// Those of block `index`, which they list under `list`.
  TensorMap block(std::string_view list, int64_t index) const;

  MappedTensor& vector(const std::string& name, const std::string& key, int64_t size) const;
  MappedTensor& matrix(const std::string& name, const std::string& module, Shape shape) const;
  MappedTensor& table(const std::string& name, const std::string& module, int64_t rows) const;

  /// Learned position embeddings, which are zeros if our model has none.
  void positions(const std::string& name, const std::string& module, int64_t unused_rows = 0) const;

  /// The word embeddings, and the head as their alias or as a tensor of its own. The modules are
  /// whole keys.
  void vocabulary(const std::string& words, const std::string& head,
                  std::vector<std::string> aliases = {}) const;

  void norm(const std::string& name, const std::string& module) const;
  void norm(const std::string& name, const std::string& module, int64_t size) const;

  /// `is_biased` says whether ours has a bias.
  void linear(const std::string& name, int64_t inputs, const std::vector<LinearPart>& parts,
              bool is_biased) const;

  bool has_qkv_biases() const { return model.has_biases || model.attention.has_qkv_biases; }
  void self_attention(const AttentionModules& modules) const;
  void cross_attention(const AttentionModules& modules) const;
  void attention_output(const std::string& name, const std::string& module) const;

  /// A fused projection that has each head's query, key and value together.
  void qkv_by_head(const std::string& module) const;

  /// With a gate there are two modules `up`, of which the gate comes first.
  void mlp(const std::vector<std::string>& up, const std::string& down) const;
  void mlp(const std::vector<std::string>& up, const std::string& down, int64_t width) const;
};

}  // namespace megalith
