#include "models/decoder.h"

#include <cmath>

#include "ops/embed.h"
#include "ops/lm_head.h"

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
  Tensor angles;  // None without rotary positions.
  Normalization attention_norm;
  AttentionParts self;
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
    Value qkv = linear(context, norm(context, x, attention_norm), self.qkv);
    if (angles) qkv = rotary(context, batch, std::move(qkv), self.core.heads, angles);
    const auto rest = [this, &context, &batch](const Values& in) -> Values {
      return {linear(context, attention(context, batch, in[0], self.core), self.output,
                     Residual{in[1], attention_dropout.mask(context, batch)})};
    };
    if (!context.recomputes_attention) return rest({qkv, x})[0];
    return context.tape.recompute(context.device, {qkv, x}, rest)[0];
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

Normalization add_norm(const Builder& add, std::string_view name, const ModelSettings& settings) {
  return add.norm(name, settings.hidden, settings.norm, settings.norm_epsilon);
}

Block make_block(const Builder& add, const ModelSettings& settings, int64_t index,
                 const Tensor& angles) {
  // What is added to the stream starts smaller, so that the stream does not grow with depth.
  const LinearStyle style{settings.start_deviation,
                          settings.start_deviation / std::sqrt(2 * settings.layers),
                          settings.has_biases};
  return {.angles = angles,
          .attention_norm = add_norm(add, "attention_norm", settings),
          .self = add.attention(index, settings.hidden, settings.heads, settings.attention_dropout,
                                style),
          .attention_dropout = add.dropout("attention", settings.hidden_dropout),
          .mlp_norm = add_norm(add, "mlp_norm", settings),
          .feed_forward = add.mlp(settings.hidden, settings.mlp_width, settings.activation, style),
          .mlp_dropout = add.dropout("mlp", settings.hidden_dropout)};
}

}  // namespace

Model make_decoder(Device& device, const ModelSettings& settings, const ModelSetup& setup) {
  Model model{.widths = {settings.hidden}};
  const auto new_unit = [&](std::string prefix) {
    return Builder(model.units.emplace_back(), std::move(prefix), setup);
  };
  const auto add_vocabulary = [&](const Builder& add, std::string_view name) {
    return add.vocabulary(name, {settings.vocabulary, settings.hidden}, settings.start_deviation,
                          settings.vocabulary_multiple);
  };

  // The words have a unit to themselves, which a tied head shares.
  const Builder words = new_unit("embedding.");
  Input input{{add_vocabulary(words, "words")}, words.dropout("output", settings.hidden_dropout)};
  std::vector<Unit*> input_units = {words.unit()};
  Tensor angles;
  if (settings.positions == Positions::kLearned) {
    const Builder add = new_unit("embedding.");
    input.tables.positions =
        add.table("positions", {settings.max_positions, settings.hidden}, settings.start_deviation);
    input_units.push_back(add.unit());
  } else if (settings.positions == Positions::kRotary) {
    angles = rotary_table(device, settings.rotary, settings.heads.size, setup.longest);
  }
  model.layers.push_back({input, input_units});

  for (int64_t i = 0; i < settings.layers; ++i) {
    const Builder add = new_unit("layers." + std::to_string(i) + ".");
    model.layers.push_back(
        {.forward = make_block(add, settings, i, angles), .units = {add.unit()}, .is_block = true});
  }

  const Builder last = new_unit("");
  const Normalization final_norm = add_norm(last, "final_norm", settings);
  if (settings.is_tied) {
    model.layers.push_back({Head{final_norm, input.tables.words}, {last.unit(), words.unit()}});
  } else {
    model.layers.push_back({Head{final_norm, add_vocabulary(last, "head.weight")}, {last.unit()}});
  }
  return model;
}

}  // namespace megalith
