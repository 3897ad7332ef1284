// What T5 and BART share: an encoder, and a decoder that attends to its output. In Megatron's form
// they are the same model.
//
//   embedding.words                    of both stacks
//   embedding.positions                of both stacks, in Megatron's form
//   <stack>.layers.<i>.*               as in nn/transformer_layer.h
//   <stack>.final_norm.{gain,bias}     unless the blocks are post-norm
//   head.weight                        unless it is tied to embedding.words
//   head.bias                          in Megatron's form
//
// where <stack> is `encoder` or `decoder`.
#pragma once

#include <vector>

#include "models/model_config.h"

namespace megalith {

/// The first layer. It looks up both stacks' embeddings and position biases, and each block passes
/// them on, so that a pipeline can be cut between any two blocks.
struct EncoderDecoderInputs {
  Parameter* token_table;
  nn::Embedding source;
  nn::Embedding target;
  std::vector<nn::RelativeBias> biases;  ///< None, or the decoder's and then the encoder's.
};

struct EncoderDecoderConfig : ModelConfig {
  int64_t decoder_layers = 0;
  bool scales_output = false;  ///< By 1 / sqrt(hidden) before the head, as the first T5 does.

  FieldTable fields() override {
    FieldTable table = ModelConfig::fields();
    table.add("decoder_layers", decoder_layers)
        .size(1 << 14)
        .flag("--decoder-num-layers",
              "The decoder's blocks in T5 and BART. Default: as many as the encoder has.");
    table.add("scales_output", scales_output);
    return table;
  }

  void derive_defaults() override {
    if (decoder_layers == 0) decoder_layers = layers;
  }

  std::vector<int64_t> depths() const override { return {layers, decoder_layers}; }

  void set_depths(const std::vector<int64_t>& stacks) override {
    layers = stacks.at(0);
    decoder_layers = stacks.at(1);
  }

  void build(nn::ModelBuilder& model) const override;

  bool is_original() const { return form == "original"; }

 protected:
  /// The first layer of the original form.
  virtual EncoderDecoderInputs original_inputs(const nn::Scope& root) const = 0;
};

}  // namespace megalith
