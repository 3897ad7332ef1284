// The model types `bert` and `megatron-bert`, with the heads of pre-training or the masked-LM one.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

constexpr const char* kSentenceClasses = "cls.seq_relationship";

// transformers 5 ties these two only along with the weights, and then uses the second alone.
constexpr const char* kHeadBias = "cls.predictions.bias";
constexpr const char* kDecoderBias = "cls.predictions.decoder.bias";

ModelSettings read_bert(const ConfigFields& config) {
  config.only("is_decoder", false);
  config.only("position_embedding_type", "absolute");
  // Left by Google's and NVIDIA's converters, and read by nothing.
  config.harmless({"directionality", "pooler_fc_size", "pooler_num_attention_heads",
                   "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type",
                   "tokenizer_type"});
  const bool is_original = config.word("model_type", "") == "bert";
  const int64_t hidden = config.size("hidden_size", is_original ? 768 : 1024);
  const int64_t heads = config.size("num_attention_heads", is_original ? 12 : 16);
  const ModelSettings settings{
      .family = Family::kBert,
      .form = is_original ? Form::kOriginal : Form::kMegatron,
      .layers = config.size("num_hidden_layers", is_original ? 12 : 24),
      .hidden = hidden,
      .heads = equal_heads("num_attention_heads", heads, "hidden_size", hidden),
      .mlp_width = config.size("intermediate_size", is_original ? 3072 : 4096),
      .vocabulary = config.size("vocab_size", is_original ? 30522 : 29056),
      .max_positions = config.size("max_position_embeddings", 512),
      .norm_epsilon = config.number("layer_norm_eps", 1e-12),
      .activation = config.activation("hidden_act", "gelu"),
      .is_tied = config.flag("tie_word_embeddings", true),
      .token_types = config.size("type_vocab_size", 2),
      .hidden_dropout = config.number("hidden_dropout_prob", 0.1),
      .attention_dropout = config.number("attention_probs_dropout_prob", 0.1),
      .start_deviation = config.number("initializer_range", 0.02),
      .padding_id = config.padding_id(0)};
  // Theirs serves the head too.
  if (settings.activation != settings.head_activation()) config.unsupported("hidden_act", "gelu");
  return settings;
}

Json write_bert(const ModelSettings& settings) {
  const bool is_original = settings.form == Form::kOriginal;
  return {{"model_type", is_original ? "bert" : "megatron-bert"},
          {"architectures",
           {fmt::format("{}BertFor{}", is_original ? "" : "Megatron",
                        settings.has_sentence_head ? "PreTraining" : "MaskedLM")}},
          {"num_hidden_layers", settings.layers},
          {"hidden_size", settings.hidden},
          {"num_attention_heads", settings.heads.queries},
          {"intermediate_size", settings.mlp_width},
          {"max_position_embeddings", settings.max_positions},
          {"type_vocab_size", settings.token_types > 0 ? settings.token_types : 2},
          {"layer_norm_eps", settings.norm_epsilon},
          {"hidden_act", config_name(settings.head_activation())},
          {"hidden_dropout_prob", settings.hidden_dropout},
          {"attention_probs_dropout_prob", settings.attention_dropout},
          {"initializer_range", settings.start_deviation}};
}

void map_heads(const TensorMap& root) {
  const int64_t hidden = root.settings.hidden;
  const TensorMap head = root.within("head.", "cls.predictions.");
  head.linear("dense", hidden, {{"transform.dense", hidden}}, true);
  head.norm("norm", "transform.LayerNorm");
  const int64_t words = root.settings.vocabulary;
  if (root.settings.is_tied) {
    head.vector("bias", "bias", words).twins = {kDecoderBias};
  } else {
    head.vector("bias", "decoder.bias", words).twins = {kHeadBias};
    head.vector("bias", "bias", words).is_absent = true;
  }
  if (!root.settings.has_sentence_head) return;
  root.linear("sentence_head.pooler", hidden, {{"bert.pooler.dense", hidden}}, true);
  root.linear("sentence_head.classes", hidden, {{kSentenceClasses, 2}}, true);
}

void map_bert(const TensorMap& root) {
  const ModelSettings& settings = root.settings;
  const bool is_original = settings.form == Form::kOriginal;
  root.vocabulary("bert.embeddings.word_embeddings", "cls.predictions.decoder");
  const TensorMap embedding = root.within("embedding.", "bert.embeddings.");
  embedding.table("positions", "position_embeddings", settings.max_positions).is_absent =
      settings.positions == Positions::kNone;
  embedding
      .table("types", "token_type_embeddings", settings.token_types > 0 ? settings.token_types : 2)
      .is_absent = settings.token_types == 0;
  if (is_original) embedding.norm("norm", "LayerNorm");
  for (int64_t i = 0; i < settings.layers; ++i) {
    TensorMap block = root.block("bert.encoder.layer", i);
    block.has_biases = true;
    block.within("", "attention.")
        .self_attention({"self.query", "self.key", "self.value", "output.dense"});
    block.norm("attention_norm", is_original ? "attention.output.LayerNorm" : "attention.ln");
    block.mlp({"intermediate.dense"}, "output.dense");
    block.norm("mlp_norm", is_original ? "output.LayerNorm" : "ln");
  }
  if (!is_original) root.norm("final_norm", "bert.encoder.ln");
  map_heads(root);
}

/// The published models have both heads, whatever their configs call them. A pooler without its
/// classes has no loss, and is left behind.
void settle_bert(WeightFiles& files, ModelSettings& settings) {
  if (!settings.is_tied && files.contains(kDecoderBias)) files.erase(kHeadBias);
  settings.has_sentence_head = files.contains(std::string(kSentenceClasses) + ".weight");
  if (!settings.has_sentence_head)
    std::erase_if(files, [](const auto& entry) { return entry.first.starts_with("bert.pooler."); });
}

}  // namespace

ModelType bert_type() {
  return {{"bert", "megatron-bert"}, "bert.", read_bert, write_bert, map_bert, settle_bert};
}

}  // namespace megalith
