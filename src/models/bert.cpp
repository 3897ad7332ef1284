// BERT: an encoder that guesses masked tokens, and whether two sentences belong together.
//
//   embedding.words, embedding.positions, embedding.types
//   embedding.norm.{gain,bias}                in the original form
//   layers.<i>.*                              as in block.h
//   final_norm.{gain,bias}                    in Megatron's form
//   head.dense.{weight,bias}, head.norm.{gain,bias}, head.bias
//   head.weight                               unless it is tied to embedding.words
//   sentence_head.pooler.{weight,bias}, sentence_head.classes.{weight,bias}
#include "models/block.h"
#include "models/families.h"
#include "ops/activation.h"
#include "ops/class_loss.h"
#include "ops/lm_head.h"
#include "ops/select.h"

namespace megalith {
namespace {

struct SentenceHead {
  Linear pooler;
  Linear classes;
};

/// Only the tokens that are predicted come this far.
struct MaskedHead {
  OptionalNorm final_norm;
  Linear transform;
  Activation activation;
  Normalization head_norm;
  Linear head;
  std::optional<SentenceHead> sentences;

  Values operator()(Context& context, const Batch& batch, const Values& in) const {
    const auto [masked, labels] = select_targets(context, batch, in[0]);
    Value x = dense(context, final_norm(context, masked), transform);
    x = norm(context, activate(context, x, activation), head_norm);
    if (context.is_generating()) return {logits_of(context, x.tensor, head)};
    lm_loss(context, x, labels, head);
    if (sentences && context.losses.sentences.sum) judge_sentences(context, batch, in[0]);
    return {};
  }

  void judge_sentences(Context& context, const Batch& batch, const Value& stream) const {
    const auto [first, labels] = select_first_tokens(context, batch, stream);
    Value x = dense(context, final_norm(context, first), sentences->pooler);
    x = dense(context, activate(context, x, Activation::kTanh), sentences->classes);
    class_loss(context, x, labels, context.losses.sentences);
  }
};

MaskedHead make_output(const Parts& parts, const Builder& add, Parameter* words) {
  const ModelSettings& settings = parts.settings;
  const auto add_dense = [&](const std::string& name, int64_t outputs) {
    return add.dense(name, {outputs, settings.hidden}, settings.start_deviation);
  };
  MaskedHead output{.final_norm = parts.final_norm(add),
                    .transform = add_dense("head.dense", settings.hidden),
                    .activation = settings.head_activation(),
                    .head_norm = parts.norm(add, "head.norm"),
                    .head = parts.head(add, words, true)};
  if (settings.has_sentence_head) {
    output.sentences = {add_dense("sentence_head.pooler", settings.hidden),
                        add_dense("sentence_head.classes", 2)};
  }
  return output;
}

}  // namespace

void build_bert(const Parts& parts) {
  Parameter* words = parts.words();
  const Input input = parts.input(parts.new_unit("embedding."), words);
  parts.begin([input](Context& context, const Batch& batch, const Values& /*none*/) -> Values {
    return {input(context, batch)};
  });

  add_blocks(parts, {.is_causal = false});

  const Builder add = parts.new_unit("");
  parts.end(make_output(parts, add, words), add);
}

}  // namespace megalith
