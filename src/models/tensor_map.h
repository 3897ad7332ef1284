// Helpers with which a Hugging Face type lists its tensors ("theirs"), and where each lies in our
// parameters ("ours"). Both sides' RoPE pairs the first half of a head's channels with the second,
// so no rows are permuted for it.
#pragma once

#include <string>
#include <vector>

#include "hugging_face/weight_files.h"
#include "models/model_config.h"

namespace megalith {

/// One of their linear layers, which is some rows of a fused one of ours.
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
  bool has_biases = model.has_biases;    ///< Whether their linear layers have them.
  bool is_transposed = false;            ///< Whether their matrices are [inputs, outputs].
  bool has_zero_centered_norms = false;  ///< Whether their norms store the gain minus 1.

  TensorMap within(std::string_view our_prefix, std::string_view their_prefix) const;

  /// The map of block `index`. Their blocks are in the module list `list`.
  TensorMap block(std::string_view list, int64_t index) const;

  MappedTensor& vector(const std::string& name, const std::string& key, int64_t size) const;
  MappedTensor& matrix(const std::string& name, const std::string& module, Shape shape) const;
  MappedTensor& table(const std::string& name, const std::string& module, int64_t rows) const;

  /// Learned position embeddings, which are zeros if our model has none.
  void positions(const std::string& name, const std::string& module, int64_t unused_rows = 0) const;

  /// The word embeddings, and the head as an alias of them or as a tensor of its own. The modules'
  /// names are complete, and get no prefix.
  void vocabulary(const std::string& embedding, const std::string& head,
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
