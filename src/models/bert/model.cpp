// BERT's layers. Its parameters:
//
//   embedding.words, embedding.positions, embedding.types
//   embedding.norm.{gain,bias}                in the original form
//   layers.<i>.*                              as in nn/transformer_layer.h
//   final_norm.{gain,bias}                    in Megatron's form
//   head.dense.{weight,bias}, head.norm.{gain,bias}, head.bias
//   head.weight                               unless it is tied to embedding.words
//   sentence_head.pooler.{weight,bias}, sentence_head.classes.{weight,bias}
#include "models/bert/config.h"
#include "models/registry.h"
#include "ops/core/elementwise.h"
#include "ops/loss/select.h"

namespace megalith::bert {
namespace {

/// Sentence-order prediction. Next-sentence prediction is logged under the same name.
constexpr const char* kSentenceLoss = "sop";

struct SentenceHead {
  nn::Linear pooler;
  nn::Linear classes;

  SentenceHead(const nn::Scope& scope, const Config& config)
      : pooler(scope / "pooler", {config.hidden, config.hidden, config.init_std}),
        classes(scope / "classes", {config.hidden, 2, config.init_std}) {
    scope.builder().add_loss({kSentenceLoss, LossSpec::MeanOver::kSamples});
  }

  void operator()(Context& context, const Value& x, const Tensor& labels) const {
    const Value pooled = activate(context, pooler(context, x), Activation::kTanh);
    cross_entropy(context, classes(context, pooled), labels, context.loss(kSentenceLoss));
  }
};

/// The last layer. The masked-LM head sees only the tokens that it predicts.
struct Output {
  nn::Norm final_norm;
  nn::Linear transform;
  Activation activation;
  nn::Norm head_norm;
  nn::Head head;
  std::optional<SentenceHead> sentence_head;

  Output(const nn::Scope& scope, const Config& config, Parameter* token_table)
      : final_norm(config.is_post_norm ? nn::Norm() : nn::Norm(scope / "final_norm", config)),
        transform(scope.over(Rows::kTargets) / "head" / "dense",
                  {config.hidden, config.hidden, config.init_std}),
        activation(config.head_activation()),
        head_norm(scope / "head" / "norm", config),
        head(scope / "head", config, config.vocabulary, token_table, /*has_bias=*/true) {
    if (config.has_sentence_head)
      sentence_head.emplace(scope.over(Rows::kSamples) / "sentence_head", config);
  }

  Values operator()(Context& context, const Batch& batch, const Values& in) const {
    const auto [masked, labels] = select_targets(context, batch, in[0]);
    Value x = transform(context, final_norm(context, masked));
    x = head_norm(context, activate(context, x, activation));
    Values logits = head(context, x, {labels});
    if (sentence_head && context.loss(kSentenceLoss)) {
      const auto [first, sentence_labels] = select_first_tokens(context, batch, in[0]);
      (*sentence_head)(context, final_norm(context, first), sentence_labels);
    }
    return logits;
  }
};

std::unique_ptr<ModelConfig> create(std::string_view form) {
  return std::make_unique<Config>(form == "original");
}

}  // namespace

void Config::build(nn::ModelBuilder& model) const {
  Parameter* token_table = nn::word_embeddings(model.scope(), vocabulary, hidden, init_std);
  const nn::Embedding embedding(model.scope() / "embedding", *this, vocabulary, token_table,
                                {.first_position = first_position,
                                 .token_types = token_types,
                                 .has_norm = is_post_norm,
                                 .skips_padding = is_roberta()});
  model.add_layer([=](Context& context, const Batch& batch, const Values& /*none*/) -> Values {
    return {embedding(context, batch)};
  });
  for (int64_t i = 0; i < layers; ++i)
    model.add_block(nn::TransformerLayer(model.scope() / "layers" / i, transformer_layer(), i),
                    hidden);
  const nn::Scope heads = model.scope().counted_as(GemmKind::kHead).without_lora();
  model.add_layer(Output(heads, *this, token_table));
}

ModelDefinition definition() {
  return {"bert", {"megatron", "original"}, create, hugging_face_types};
}

}  // namespace megalith::bert
