// Where each tensor of a Hugging Face model lies in our parameters, and the words in which a model
// type says so. Both sides pair rotary channels as first half and second half, so no rows are
// permuted.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "checkpoint/safetensors.h"
#include "models/model_settings.h"

namespace megalith {

struct MappedTensor {
  std::string key;  ///< Theirs, as a model with a head names it.
  Extents extents;  ///< Theirs.
  std::string name;
  Shape shape;  ///< Of our whole parameter.
  Box box;      ///< The part of it that their tensor is.
  bool is_transposed = false;
  bool is_absent = false;  ///< We have no such parameter, and zeros do the same.
  /// Other keys of the same tensor; a folder may have any of them.
  std::vector<std::string> twins;
};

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
  const ModelSettings& settings;
  std::vector<MappedTensor>& tensors;
  std::string ours;
  std::string theirs;
  bool has_biases = settings.has_biases;  ///< Whether their linear layers have them.
  bool is_transposed = false;             ///< Whether their matrices are [inputs, outputs].

  TensorMap within(std::string_view our_prefix, std::string_view their_prefix) const;

  /// Those of block `index`, which they list under `list`.
  TensorMap block(std::string_view list, int64_t index) const;

  MappedTensor& vector(const std::string& name, const std::string& key, int64_t size) const;
  MappedTensor& matrix(const std::string& name, const std::string& module, Shape shape) const;
  MappedTensor& table(const std::string& name, const std::string& module, int64_t rows) const;

  /// The words, and the head as their twin or as a tensor of its own. The modules are whole keys.
  void vocabulary(const std::string& words, const std::string& head,
                  std::vector<std::string> twins = {}) const;

  void norm(const std::string& name, const std::string& module) const;
  void norm(const std::string& name, const std::string& module, int64_t size) const;

  /// `is_biased` says whether ours has a bias.
  void linear(const std::string& name, int64_t inputs, const std::vector<LinearPart>& parts,
              bool is_biased) const;

  void self_attention(const AttentionModules& modules) const;
  void cross_attention(const AttentionModules& modules) const;

  /// With a gate there are two modules `up`, of which the gate comes first.
  void mlp(const std::vector<std::string>& up, const std::string& down) const;
};

}  // namespace megalith
