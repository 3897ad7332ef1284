// T5 and BART: an encoder, and a decoder that reads its output. In Megatron's form they are the
// same.
//
//   embedding.words                            of both stacks
//   embedding.positions                        of both stacks, in Megatron's form
//   <stack>.embedding.{positions,norm.*}       in BART's original form
//   <stack>.embedding.distances                in T5's: [buckets, heads]
//   <stack>.layers.<i>.*                       as in block.h
//   <stack>.final_norm.{gain,bias}             except in BART's original form
//   head.weight                                unless it is tied to embedding.words
//   head.bias                                  in Megatron's form
//
// where <stack> is `encoder` or `decoder`. The first layer makes everything that comes from a
// table, and the blocks hand it on, so that a pipeline can cut between any two of them. When a
// decoder generates, only its first batch has a source, and the encoder rests from then on.
#include <cmath>

#include "models/block.h"
#include "models/families.h"
#include "ops/activation.h"
#include "ops/lm_head.h"

namespace megalith {
namespace {

/// The values between two layers. The biases are there only with relative positions, and the
/// encoder's ends with the encoder.
enum Place { kTarget, kSource, kDecoderBias, kEncoderBias };

Value optional_at(const Values& values, Place place) {
  return place < std::ssize(values) ? values[place] : Value();
}

std::vector<Carried> carried(const Parts& parts, Place last) {
  using enum Carried::Kind;
  const ModelSettings& settings = parts.settings;
  std::vector<Carried> values = {{kStream, settings.hidden}, {kSourceStream, settings.hidden}};
  if (settings.positions == Positions::kRelative) {
    values.resize(last + 1, {kTable, settings.heads.queries / parts.setup.tensor.parts,
                             2 * settings.relative.max_distance + 1});
  }
  return values;
}

struct Inputs {
  Input source;
  Input target;
  std::vector<RelativeBias> biases;

  Values operator()(Context& context, const Batch& batch, const Values& /*none*/) const {
    Values values = {target(context, batch),
                     batch.source ? source(context, *batch.source) : Value()};
    for (const RelativeBias& bias : biases) values.push_back(relative_bias(context, bias));
    return values;
  }
};

RelativeBias make_bias(const Parts& parts, const Builder& add, bool is_causal) {
  const ModelSettings& settings = parts.settings;
  const Placement by_heads = add.split_rows({settings.heads.queries, settings.relative.buckets});
  return {add.table("distances", by_heads.transposed(), settings.start_deviation),
          distance_buckets(parts.device, settings.relative, is_causal)};
}

Inputs make_inputs(const Parts& parts, Parameter* words) {
  const Builder shared = parts.new_unit("embedding.");
  const Builder encoder(*shared.unit(), "encoder.embedding.", parts.setup);
  const Builder decoder(*shared.unit(), "decoder.embedding.", parts.setup);
  if (parts.settings.form == Form::kMegatron) {
    const Input source = parts.input(shared, words);
    return {source,
            {.tables = source.tables,
             .site = decoder.dropout("output", parts.settings.hidden_dropout)}};
  }
  Inputs inputs{parts.input(encoder, words), parts.input(decoder, words)};
  if (parts.settings.positions == Positions::kRelative)
    inputs.biases = {make_bias(parts, decoder, true), make_bias(parts, encoder, false)};
  return inputs;
}

struct EncoderLayer {
  Block block;
  bool is_last;
  OptionalNorm final_norm;

  Values operator()(Context& context, const Batch& batch, Values values) const {
    if (batch.source) {
      const Value x =
          block(context, *batch.source, values[kSource], optional_at(values, kEncoderBias));
      values[kSource] = final_norm(context, x);
    }
    if (is_last && kEncoderBias < std::ssize(values)) values.pop_back();
    return values;
  }
};

struct DecoderLayer {
  Block block;

  Values operator()(Context& context, const Batch& batch, Values values) const {
    values[kTarget] =
        block(context, batch, values[kTarget], optional_at(values, kDecoderBias), values[kSource]);
    return values;
  }
};

struct Output {
  OptionalNorm final_norm;
  std::optional<float> factor;
  Linear head;

  Values operator()(Context& context, const Batch& batch, const Values& values) const {
    const Value x = final_norm(context, values[kTarget]);
    return predict_next(context, batch, factor ? scale(context, x, *factor) : x, head);
  }
};

}  // namespace

void build_encoder_decoder(const Parts& parts) {
  const ModelSettings& settings = parts.settings;
  std::vector<Layer>& layers = parts.model.layers;
  Parameter* words = parts.words();
  parts.begin(make_inputs(parts, words));

  const Stack encoder{
      .prefix = "encoder.", .sight = {.is_causal = false}, .angles = parts.angles()};
  for (int64_t i = 0; i < settings.layers; ++i) {
    EncoderLayer layer{Block(parts, encoder, i), i + 1 == settings.layers};
    if (layer.is_last)
      layer.final_norm =
          parts.final_norm({*layer.block.units().front(), encoder.prefix, parts.setup});
    layers.push_back({layer, layer.block.units(), true, carried(parts, kEncoderBias)});
  }

  const Stack decoder{.prefix = "decoder.", .reads_encoder = true, .angles = encoder.angles};
  for (int64_t i = 0; i < settings.decoder_layers; ++i) {
    const DecoderLayer layer{Block(parts, decoder, i)};
    layers.push_back({layer, layer.block.units(), true, carried(parts, kDecoderBias)});
  }

  const Builder add = parts.new_unit("");
  Output output{.final_norm = parts.final_norm(add, "decoder.final_norm"),
                .head = parts.head(add, words, settings.form == Form::kMegatron)};
  if (settings.scales_output) output.factor = 1 / std::sqrt(settings.hidden);
  parts.end(output, add);
}

}  // namespace megalith
