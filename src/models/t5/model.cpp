// T5, which writes out the spans that were cut from its input.
//
// The original form has RMSNorm, ReLU, no biases and unscaled attention scores. In place of
// position embeddings each stack has a relative position bias, `<stack>.embedding.distances`.
#include "models/encoder_decoder.h"
#include "models/hugging_face.h"
#include "models/registry.h"

namespace megalith::t5 {

std::vector<HuggingFaceType> hugging_face_types();

namespace {

struct Config : EncoderDecoderConfig {
  RelativeSettings relative;

  explicit Config(std::string_view name) {
    form = name;
    if (!is_original()) return;
    positions = nn::Positions::kRelative;
    norm = {NormKind::kRms, 1e-6};
    mlp.activation = Activation::kRelu;
    has_biases = false;
    attention.scales_scores = false;
    scales_init_by_depth = false;
  }

  FieldTable fields() override {
    FieldTable table = EncoderDecoderConfig::fields();
    const auto add_size = [&](const char* key, int64_t& member) -> Field& {
      return table.add(key, member)
          .size(1 << 16)
          .stored_if(is_original())
          .only_if(is_original(), "without --model-form original");
    };
    add_size("relative_buckets", relative.buckets)
        .at_least(4)
        .flag("--relative-attention-num-buckets",
              "The buckets of the original T5's relative position bias. Default: 32.");
    add_size("relative_max_distance", relative.max_distance)
        .flag("--relative-attention-max-distance",
              "All distances from here on share the last bucket. Default: 128.");
    return table;
  }

  void derive_defaults() override {
    EncoderDecoderConfig::derive_defaults();
    scales_output = is_original() && vocabulary.is_tied;
  }

  void check() const override {
    EncoderDecoderConfig::check();
    if (relative.buckets / 2 >= relative.max_distance) {
      refuse(
          "--relative-attention-num-buckets {} must be below twice "
          "--relative-attention-max-distance {}",
          relative.buckets, relative.max_distance);
    }
    if ((positions == nn::Positions::kRelative) != is_original()) {
      refuse(
          "the original form of T5 has relative positions and no others, and no other model has "
          "them");
    }
  }

  ModelTask task() const override { return {Objective::kSpans}; }

  // The word embeddings start large, and a tied head scales its input down.
  EncoderDecoderInputs original_inputs(const nn::Scope& root) const override {
    const nn::Scope encoder = root / "encoder" / "embedding";
    const nn::Scope decoder = root / "decoder" / "embedding";
    const int64_t heads = attention.heads.queries;
    Parameter* token_table = nn::word_embeddings(root, vocabulary, hidden, 1);
    return {token_table,
            {encoder, *this, vocabulary, token_table, {}},
            {decoder, *this, vocabulary, token_table, {}},
            {{decoder, *this, relative, heads, /*is_causal=*/true},
             {encoder, *this, relative, heads, /*is_causal=*/false}}};
  }
};

std::unique_ptr<ModelConfig> create(std::string_view form) {
  return std::make_unique<Config>(form);
}

}  // namespace

ModelDefinition definition() {
  return {"t5", {"megatron", "original"}, create, hugging_face_types};
}

}  // namespace megalith::t5
