// A model's architecture. This base has the fields that Megatron's flags can set on any
// transformer. Each model derives from it, to add its own fields and its layers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/objectives/objective_settings.h"
#include "models/fields.h"
#include "nn/delta_net.h"
#include "nn/embedding.h"
#include "nn/multi_token_prediction.h"
#include "nn/transformer_layer.h"

namespace megalith {

/// What a model's samples are like.
struct ModelTask {
  Objective objective = Objective::kNextToken;
  bool has_sentence_head = false;
};

struct NamedWidth {
  const char* flag;
  int64_t width;
};

/// Where the norms of a decoder's block are.
enum class BranchNorms {
  kInput,   ///< x + f(norm(x))
  kOutput,  ///< x + norm(f(x))
  kBoth,    ///< x + norm(f(norm(x)))
};

struct ModelConfig : nn::StackSettings {
  ModelConfig() = default;
  ModelConfig(const ModelConfig&) = delete;
  ModelConfig& operator=(const ModelConfig&) = delete;
  virtual ~ModelConfig() = default;

  std::string family;  ///< As --model spells it.
  std::string form;    ///< As --model-form spells it.

  nn::VocabularySettings vocabulary;
  nn::AttentionSettings attention;
  nn::DeltaNetSettings delta_net;  ///< In a decoder.
  nn::MlpSettings mlp;
  nn::MoeSettings experts;
  nn::MtpSettings mtp;
  nn::LoraSettings lora;
  bool is_post_norm = false;
  bool has_normed_residual = false;
  BranchNorms branch_norms = BranchNorms::kInput;
  bool has_embedding_norm = false;  ///< In a decoder.
  bool scales_embeddings = false;   ///< In a decoder, by sqrt(hidden).

  /// The `model_type` that it was imported as, if it would otherwise be exported as another.
  std::string imported_type;

  virtual FieldTable fields();

  /// Adds the layers.
  virtual void build(nn::ModelBuilder& model) const = 0;

  virtual ModelTask task() const { return {}; }

  /// Sets the fields of a new model whose defaults follow from others.
  virtual void derive_defaults() {}

  /// Refuses fields that contradict each other, with a message that names their flags.
  virtual void check() const;

  /// The blocks in each stack.
  virtual std::vector<int64_t> depths() const { return {layers}; }
  virtual void set_depths(const std::vector<int64_t>& stacks) { layers = stacks.front(); }

  /// The number of blocks in all stacks, which is what a pipeline splits.
  int64_t blocks() const;

  /// The widths of the dense MLP and of the experts, each of which tensor parallelism splits.
  std::vector<NamedWidth> mlp_widths() const;
  NamedWidth narrowest_mlp() const;

  /// The table of a const model. Its fields must only be read.
  FieldTable const_fields() const { return const_cast<ModelConfig*>(this)->fields(); }

  nn::TransformerLayerSettings transformer_layer() const;

 private:
  void add_size_fields(FieldTable& table);
  void add_position_fields(FieldTable& table);
  void add_rotary_fields(FieldTable& table);
  void add_block_fields(FieldTable& table);
  void add_softmax_fields(FieldTable& table);
  void add_training_fields(FieldTable& table);
  void add_expert_fields(FieldTable& table);

  void check_rotary() const;
  void check_experts() const;
};

using ModelConfigPtr = std::shared_ptr<const ModelConfig>;

}  // namespace megalith
