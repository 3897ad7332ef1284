// The Hugging Face type `bloom`: GPT-2's blocks with ALiBi, and a norm after the embedding.
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

void read_bloom(const ConfigFields& config, ModelConfig& model) {
  config.only("is_causal", true);
  // It adds up the ranks' parts of a GEMM as Megatron did, and loses the biases.
  if (config.size("pretraining_tp", 1) > 1) config.only("slow_but_exact", false);
  // Left by Megatron-DeepSpeed's converter, and read by nothing.
  config.harmless({"attention_softmax_in_fp32", "bias_dropout_fusion", "is_decoder",
                   "masked_softmax_fusion", "n_inner", "offset_alibi", "skip_bias_add",
                   "skip_bias_add_qkv", "slow_but_exact"});
  split_into_heads(model, "n_head", "hidden_size");
  model.positions = nn::Positions::kAlibi;
  model.has_embedding_norm = true;
  model.mlp = {4 * model.hidden, Activation::kGeluTanh};
}

std::string unsupported_bloom_dropout(const ConfigFields& config) {
  if (config.number("hidden_dropout", 0) == 0) return "";
  return "hidden_dropout spares the embeddings, and only one dropout for them and the branches is "
         "supported";
}

void map_bloom(const TensorMap& root) {
  root.vocabulary("transformer.word_embeddings", "lm_head");
  TensorMap body = root.within("", "transformer.");
  body.has_biases = true;
  body.norm("embedding.norm", "word_embeddings_layernorm");
  for (int64_t i = 0; i < root.model.layers; ++i) {
    const TensorMap block = body.block("h", i);
    block.norm("attention_norm", "input_layernorm");
    block.qkv_by_head("self_attention.query_key_value");
    block.attention_output("attention.output", "self_attention.dense");
    block.norm("mlp_norm", "post_attention_layernorm");
    block.mlp({"mlp.dense_h_to_4h"}, "mlp.dense_4h_to_h");
  }
  body.norm("final_norm", "ln_f");
}

}  // namespace

HuggingFaceType bloom_type() {
  return {
      .name = "bloom",
      .architecture = "BloomForCausalLM",
      .body_prefix = "transformer.",
      .keys = {{"n_layer", "layers", 2, "num_hidden_layers"},
               {"hidden_size", "hidden", 64, "n_embed"},
               {"n_head", "heads", 8, "num_attention_heads"},
               {"seq_length", "max_positions", 2048},  // Only a record of its training.
               {"vocab_size", "vocabulary", 250880},
               {"layer_norm_epsilon", "norm_epsilon", 1e-5},
               {"apply_residual_connection_post_layernorm", "normed_residual", false},
               {"tie_word_embeddings", "tied", true},
               {"hidden_dropout", "hidden_dropout", 0},
               {"attention_dropout", "attention_dropout", 0},
               {"initializer_range", "start_deviation", 0.02}},
      .read = read_bloom,
      .write = [](const ModelConfig& /*model*/) { return Json::object(); },
      .map = map_bloom,
      .suits = [](const ModelConfig& model) { return model.positions == nn::Positions::kAlibi; },
      .unsupported_dropout = unsupported_bloom_dropout};
}

}  // namespace megalith::gpt
