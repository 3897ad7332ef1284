#include "models/encoder_decoder.h"

#include "ops/core/elementwise.h"

namespace megalith {
namespace {

/// The values between two layers. The biases are there only with relative positions, and the last
/// block of the encoder drops the encoder's.
enum Place { kTarget, kSource, kDecoderBias, kEncoderBias };

Value optional_at(const Values& values, Place place) {
  return place < std::ssize(values) ? values[place] : Value();
}

EncoderDecoderInputs megatron_inputs(const nn::Scope& root, const ModelConfig& config) {
  Parameter* token_table =
      nn::word_embeddings(root, config.vocabulary, config.hidden, config.init_std);
  const nn::Embedding both(root / "embedding", config, config.vocabulary, token_table, {});
  return {token_table, both, both.shared_with(root / "decoder" / "embedding")};
}

/// When a decoder generates, only its first batch has a source, so the encoder runs only once.
struct InputLayer {
  EncoderDecoderInputs inputs;

  Values operator()(Context& context, const Batch& batch, const Values& /*none*/) const {
    Values values = {inputs.target(context, batch),
                     batch.source ? inputs.source(context, *batch.source) : Value()};
    for (const nn::RelativeBias& bias : inputs.biases) values.push_back(bias(context));
    return values;
  }
};

struct EncoderBlock {
  nn::TransformerLayer layer;
  bool is_last;
  nn::Norm final_norm;

  Values operator()(Context& context, const Batch& batch, Values values) const {
    if (batch.source) {
      const Value bias = optional_at(values, kEncoderBias);
      values[kSource] = final_norm(context, layer(context, *batch.source, values[kSource], bias));
    }
    if (is_last && kEncoderBias < std::ssize(values)) values.pop_back();
    return values;
  }
};

struct DecoderBlock {
  nn::TransformerLayer layer;

  Values operator()(Context& context, const Batch& batch, Values values) const {
    values[kTarget] =
        layer(context, batch, values[kTarget], optional_at(values, kDecoderBias), values[kSource]);
    return values;
  }
};

struct OutputLayer {
  nn::Norm final_norm;
  float factor;
  nn::Head head;

  Values operator()(Context& context, const Batch& batch, const Values& values) const {
    const Value x = final_norm(context, values[kTarget]);
    return head.predict_next(context, batch, factor != 1 ? scale(context, x, factor) : x);
  }
};

}  // namespace

void EncoderDecoderConfig::build(nn::ModelBuilder& model) const {
  const auto final_norm = [&](const nn::Scope& stack) {
    return is_post_norm ? nn::Norm() : nn::Norm(stack / "final_norm", *this);
  };
  const EncoderDecoderInputs inputs =
      is_original() ? original_inputs(model.scope()) : megatron_inputs(model.scope(), *this);
  model.add_layer(InputLayer{inputs});
  std::vector<LayerInput> block_inputs = {{LayerInput::Kind::kStream, hidden},
                                          {LayerInput::Kind::kSourceStream, hidden}};
  for (const nn::RelativeBias& bias : inputs.biases) block_inputs.push_back(bias.shape());

  nn::TransformerLayerSettings encoder = transformer_layer();
  encoder.attention.mask.is_causal = false;
  for (int64_t i = 0; i < layers; ++i) {
    const nn::Scope stack = model.scope().over(Rows::kSourceTokens) / "encoder";
    EncoderBlock block{{stack / "layers" / i, encoder, i}, i + 1 == layers};
    if (block.is_last) block.final_norm = final_norm(stack);
    model.add_block(block, block_inputs);
  }
  if (!inputs.biases.empty()) block_inputs.pop_back();

  nn::TransformerLayerSettings decoder = transformer_layer();
  decoder.has_cross_attention = true;
  for (int64_t i = 0; i < decoder_layers; ++i) {
    model.add_block(DecoderBlock{{model.scope() / "decoder" / "layers" / i, decoder, layers + i}},
                    block_inputs);
  }

  model.add_layer(OutputLayer{final_norm(model.scope() / "decoder"),
                              static_cast<float>(scales_output ? 1 / std::sqrt(hidden) : 1),
                              {model.scope() / "head", *this, vocabulary, inputs.token_table,
                               /*has_bias=*/!is_original()}});
}

}  // namespace megalith
