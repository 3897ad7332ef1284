// The Hugging Face types `bert` and `megatron-bert`, with the heads of pre-training or the
// masked-LM head alone, and `roberta` and `xlm-roberta`.
#include "models/bert/config.h"

namespace megalith::bert {
namespace {

constexpr const char* kSentenceClasses = "cls.seq_relationship";

/// The prefixes and modules in which BERT and RoBERTa differ.
struct Names {
  std::string body;
  std::string head;
  std::string dense;
  std::string norm;
};

Names names_of(const Config& model) {
  if (model.is_roberta()) return {"roberta.", "lm_head.", "dense", "layer_norm"};
  return {"bert.", "cls.predictions.", "transform.dense", "transform.LayerNorm"};
}

int64_t stored_token_types(const Config& model) {
  return model.token_types > 0 ? model.token_types : 2;
}

void read_encoder(const ConfigFields& config, Config& model) {
  config.only("is_decoder", false);
  config.only("position_embedding_type", "absolute");
  // Left by Google's and NVIDIA's converters, and read by nothing.
  config.harmless({"directionality", "pooler_fc_size", "pooler_num_attention_heads",
                   "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type",
                   "tokenizer_type"});
  split_into_heads(model, "num_attention_heads", "hidden_size");
  model.mlp.activation = config.activation("hidden_act", "gelu");
}

void read_config(const ConfigFields& config, ModelConfig& base) {
  auto& model = dynamic_cast<Config&>(base);
  read_encoder(config, model);
  model.vocabulary.padding_id = config.padding_id(0);
  // transformers uses this activation in the head too.
  if (model.mlp.activation != model.head_activation()) config.unsupported("hidden_act", "gelu");
}

Json write_config(const ModelConfig& base) {
  const auto& model = dynamic_cast<const Config&>(base);
  const std::string architecture =
      fmt::format("{}BertFor{}", model.is_post_norm ? "" : "Megatron",
                  model.has_sentence_head ? "PreTraining" : "MaskedLM");
  return {{"architectures", {architecture}},
          {"type_vocab_size", stored_token_types(model)},
          {"hidden_act", config_name(model.head_activation())}};
}

void read_roberta(const ConfigFields& config, ModelConfig& base) {
  auto& model = dynamic_cast<Config&>(base);
  read_encoder(config, model);
  model.vocabulary.padding_id = config.padding_id(1);
  if (!model.vocabulary.padding_id) config.unsupported("pad_token_id", "a token's id");
  model.has_sentence_head = false;
  model.first_position = *model.vocabulary.padding_id + 1;
  model.max_positions -= model.first_position;
  if (model.max_positions < 1) refuse("max_position_embeddings must be above pad_token_id + 1");
}

Json write_roberta(const ModelConfig& base) {
  const auto& model = dynamic_cast<const Config&>(base);
  return {{"max_position_embeddings", model.first_position + model.max_positions},
          {"hidden_act", config_name(model.mlp.activation)}};
}

// transformers 5 ties the head's two biases only along with the weights, and otherwise uses the
// decoder's alone.
void map_heads(const TensorMap& root, const Config& model) {
  const int64_t hidden = model.hidden;
  const Names names = names_of(model);
  const TensorMap head = root.within("head.", names.head);
  head.linear("dense", hidden, {{names.dense, hidden}}, /*is_biased=*/true);
  head.norm("norm", names.norm);
  const int64_t size = model.vocabulary.size;
  if (model.vocabulary.is_tied) {
    head.vector("bias", "bias", size).aliases = {names.head + "decoder.bias"};
  } else {
    head.vector("bias", "decoder.bias", size).aliases = {names.head + "bias"};
    head.vector("bias", "bias", size).parts.clear();
  }
  if (!model.has_sentence_head) return;
  root.linear("sentence_head.pooler", hidden, {{"bert.pooler.dense", hidden}}, /*is_biased=*/true);
  root.linear("sentence_head.classes", hidden, {{kSentenceClasses, 2}}, /*is_biased=*/true);
}

void map_tensors(const TensorMap& root) {
  const auto& model = dynamic_cast<const Config&>(root.model);
  const bool is_original = model.is_post_norm;
  const Names names = names_of(model);
  root.vocabulary(names.body + "embeddings.word_embeddings", names.head + "decoder");
  const TensorMap embedding = root.within("embedding.", names.body + "embeddings.");
  embedding.positions("positions", "position_embeddings", model.first_position);
  MappedTensor& types =
      embedding.table("types", "token_type_embeddings", stored_token_types(model));
  if (model.token_types == 0) types.parts.clear();
  if (is_original) embedding.norm("norm", "LayerNorm");
  for (int64_t i = 0; i < model.layers; ++i) {
    TensorMap block = root.block(names.body + "encoder.layer", i);
    block.has_biases = true;
    block.within("", "attention.")
        .self_attention({"self.query", "self.key", "self.value", "output.dense"});
    block.norm("attention_norm", is_original ? "attention.output.LayerNorm" : "attention.ln");
    block.mlp({"intermediate.dense"}, "output.dense");
    block.norm("mlp_norm", is_original ? "output.LayerNorm" : "ln");
  }
  if (!is_original) root.norm("final_norm", "bert.encoder.ln");
  map_heads(root, model);
}

/// The published models have both heads, whatever architecture their configs name. A pooler without
/// the sentence classifier has no loss, and is skipped.
void read_tensor_list(WeightFiles& files, ModelConfig& base) {
  auto& model = dynamic_cast<Config&>(base);
  const Names names = names_of(model);
  if (!model.vocabulary.is_tied && files.contains(names.head + "decoder.bias"))
    files.erase(names.head + "bias");
  model.has_sentence_head =
      !model.is_roberta() && files.contains(std::string(kSentenceClasses) + ".weight");
  if (!model.has_sentence_head)
    std::erase_if(
        files, [&](const auto& entry) { return entry.first.starts_with(names.body + "pooler."); });
}

HuggingFaceType type_of_form(bool is_original) {
  return {.name = is_original ? "bert" : "megatron-bert",
          .form = is_original ? "original" : "megatron",
          .body_prefix = "bert.",
          .keys = {{"num_hidden_layers", "layers", is_original ? 12 : 24},
                   {"hidden_size", "hidden", is_original ? 768 : 1024},
                   {"num_attention_heads", "heads", is_original ? 12 : 16},
                   {"intermediate_size", "mlp_width", is_original ? 3072 : 4096},
                   {"vocab_size", "vocabulary", is_original ? 30522 : 29056},
                   {"max_position_embeddings", "max_positions", 512},
                   {"type_vocab_size", "token_types", 2},
                   {"layer_norm_eps", "norm_epsilon", 1e-12},
                   {"tie_word_embeddings", "tied", true},
                   {"hidden_dropout_prob", "hidden_dropout", 0.1},
                   {"attention_probs_dropout_prob", "attention_dropout", 0.1},
                   {"initializer_range", "start_deviation", 0.02}},
          .read = read_config,
          .write = write_config,
          .map = map_tensors,
          .read_tensor_list = read_tensor_list};
}

HuggingFaceType roberta_type(std::string_view name, std::string_view architecture,
                             int64_t vocabulary) {
  HuggingFaceType type = type_of_form(true);
  type.name = name;
  type.architecture = architecture;
  type.body_prefix = "roberta.";
  for (ConfigKey& row : type.keys) {
    if (row.key == std::string_view("vocab_size")) row.fallback = vocabulary;
  }
  type.read = read_roberta;
  type.write = write_roberta;
  return type;
}

}  // namespace

std::vector<HuggingFaceType> hugging_face_types() {
  return {type_of_form(true), type_of_form(false),
          roberta_type("roberta", "RobertaForMaskedLM", 50265),
          roberta_type("xlm-roberta", "XLMRobertaForMaskedLM", 30522)};
}

}  // namespace megalith::bert
