#include "models/decoder.h"

#include <cmath>

#include "models/builder.h"
#include "ops/embed.h"
#include "ops/lm_head.h"
#include "ops/mlp.h"

namespace megalith {
namespace {

struct Input {
  Embeddings tables;
  DropoutSite site;

  Values operator()(Context& context, const Batch& batch, const Values& /*none*/) const {
    return {dropout(context, embed(context, batch, tables), site.mask(context, batch))};
  }
};

struct Block {
  int64_t index;
  Heads heads;
  Tensor angles;  // None without rotary positions.
  Normalization attention_norm;
  Linear qkv;
  DropoutSite score_dropout;
  Linear output;
  DropoutSite attention_dropout;
  Normalization mlp_norm;
  Mlp feed_forward;
  DropoutSite mlp_dropout;

  Values operator()(Context& context, const Batch& batch, const Values& inputs) const {
    const Value x = attend(context, batch, inputs[0]);
    return {mlp(context, norm(context, x, mlp_norm), feed_forward,
                Residual{x, mlp_dropout.mask(context, batch)})};
  }

  Value attend(Context& context, const Batch& batch, const Value& x) const {
    Value fused = linear(context, norm(context, x, attention_norm), qkv);
    if (angles) fused = rotary(context, batch, std::move(fused), heads, angles);
    const auto core = [this, &context, &batch](const Values& in) -> Values {
      const Value mixed =
          attention(context, batch, in[0], heads, score_dropout.mask(context, batch), index);
      return {
          linear(context, mixed, output, Residual{in[1], attention_dropout.mask(context, batch)})};
    };
    if (!context.recomputes_attention) return core({fused, x})[0];
    return context.tape.recompute(context.device, {fused, x}, core)[0];
  }
};

struct Head {
  Normalization final_norm;
  Parameter* weight;

  Values operator()(Context& context, const Batch& batch, const Values& inputs) const {
    const Value x = norm(context, inputs[0], final_norm);
    if (!batch.labels) return {last_logits(context, x, weight)};
    lm_loss(context, batch, x, weight);
    return {};
  }
};

Block make_block(const Builder& add, const DecoderSettings& settings, int64_t index,
                 const Tensor& angles) {
  const int64_t hidden = settings.hidden;
  const int64_t inner = settings.mlp_width;
  const Heads& heads = settings.heads;
  const auto add_norm = [&](std::string_view name) {
    return add.norm(name, hidden, settings.norm, settings.norm_epsilon);
  };
  const auto add_linear = [&](std::string_view name, Shape shape, double deviation) {
    return add.linear(name, shape, deviation, settings.has_biases);
  };
  // What is added to the residual stream starts smaller, so that the stream does not grow with
  // depth.
  const double full = settings.start_deviation;
  const double small = full / std::sqrt(2 * settings.layers);
  return {
      .index = index,
      .heads = heads,
      .angles = angles,
      .attention_norm = add_norm("attention_norm"),
      .qkv = add_linear("attention.qkv", {heads.fused_width(), hidden}, full),
      .score_dropout = add.dropout("attention.scores", settings.attention_dropout),
      .output = add_linear("attention.output", {hidden, heads.query_width()}, small),
      .attention_dropout = add.dropout("attention", settings.hidden_dropout),
      .mlp_norm = add_norm("mlp_norm"),
      .feed_forward = {add_linear("mlp.up",
                                  {inner * inputs_per_output(settings.activation), hidden}, full),
                       settings.activation, add_linear("mlp.down", {hidden, inner}, small)},
      .mlp_dropout = add.dropout("mlp", settings.hidden_dropout),
  };
}

}  // namespace

Model make_decoder(Device& device, const DecoderSettings& settings, int64_t longest,
                   uint64_t seed) {
  Model model;
  const auto new_unit = [&](std::string prefix) {
    return Builder(model.parameters.add_unit(), std::move(prefix), seed);
  };
  const auto add_vocabulary = [&](const Builder& add, std::string_view name) {
    return add.matrix(name, {settings.vocabulary, settings.hidden}, settings.start_deviation,
                      settings.vocabulary_multiple);
  };

  const Builder first = new_unit("embedding.");
  Embeddings tables{add_vocabulary(first, "words")};
  Tensor angles;
  if (settings.positions == Positions::kLearned) {
    tables.positions = first.matrix("positions", {settings.max_positions, settings.hidden},
                                    settings.start_deviation);
  } else if (settings.positions == Positions::kRotary) {
    angles = rotary_table(device, settings.rotary, settings.heads.size, longest);
  }
  model.layers.push_back({Input{tables, first.dropout("output", settings.hidden_dropout)}});

  for (int64_t i = 0; i < settings.layers; ++i) {
    const Builder add = new_unit("layers." + std::to_string(i) + ".");
    model.layers.push_back({.forward = make_block(add, settings, i, angles), .is_block = true});
  }

  const Builder last = new_unit("");
  model.layers.push_back(
      {Head{last.norm("final_norm", settings.hidden, settings.norm, settings.norm_epsilon),
            settings.is_tied ? tables.words : add_vocabulary(last, "head.weight")}});
  return model;
}

}  // namespace megalith
