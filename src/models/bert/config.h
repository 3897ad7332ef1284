// BERT: an encoder that predicts masked tokens, and whether two sentences belong together.
//
// Megatron's form is made of GPT-2's pre-norm blocks. The original one has a norm after the
// embedding and after each residual sum. RoBERTa is the original form without the sentence head,
// and with unused rows at the start of its position table.
#pragma once

#include "models/hugging_face.h"

namespace megalith::bert {

struct Config : ModelConfig {
  bool has_sentence_head = true;
  int64_t token_types = 0;
  int64_t first_position = 0;  ///< The row of position 0. In RoBERTa it follows the padding's id.

  explicit Config(bool is_original) {
    attention.mask.is_causal = false;
    if (!is_original) return;
    is_post_norm = true;
    scales_init_by_depth = false;
    norm.epsilon = 1e-12;
    mlp.activation = Activation::kGeluErf;
  }

  FieldTable fields() override {
    FieldTable table = ModelConfig::fields();
    table.add("sentence_head", has_sentence_head)
        .changes()
        .toggle("--bert-no-binary-head", false, "No pooler, and no loss on pairs of sentences.");
    table.add("token_types", token_types).size().or_zero().changes();
    table.add("first_position", first_position).size().or_zero().stored_if(is_roberta());
    return table;
  }

  void derive_defaults() override { token_types = has_sentence_head || is_post_norm ? 2 : 0; }

  void check() const override {
    ModelConfig::check();
    if (has_sentence_head && is_roberta())
      refuse("RoBERTa has no sentence head; give --bert-no-binary-head");
  }

  ModelTask task() const override { return {Objective::kMaskedTokens, has_sentence_head}; }

  void build(nn::ModelBuilder& model) const override;

  bool is_roberta() const { return first_position > 0; }

  /// The original BERT's head uses the activation of its blocks, unless that has a gate.
  Activation head_activation() const {
    return is_post_norm && !mlp.is_gated() && !is_roberta() ? mlp.activation : Activation::kGeluErf;
  }
};

std::vector<HuggingFaceType> hugging_face_types();

}  // namespace megalith::bert
