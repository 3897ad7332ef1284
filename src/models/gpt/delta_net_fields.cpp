#include "models/gpt/delta_net_fields.h"

#include "base/error.h"
#include "base/integers.h"

namespace megalith::gpt {
namespace {

constexpr int64_t kMaxDeltaHeads = 1 << 12;
constexpr int64_t kMaxDeltaHeadSize = 1 << 10;
constexpr int64_t kMaxTaps = 1 << 8;

}  // namespace

// clang-format off
void add_delta_net_fields(FieldTable& table, nn::DeltaNetSettings& delta_net) {
  const auto row = [&](const char* key, auto& member) -> Field& {
    return table.add(std::string("delta_net/") + key, member).stored_if(delta_net.is_enabled)
        .only_if(delta_net.is_enabled, "without --experimental-attention-variant");
  };
  table.add("delta_net/enabled", delta_net.is_enabled).stored_if(delta_net.is_enabled)
      .choice("--experimental-attention-variant", {{"gated_delta_net", true}, {"gdn", true}},
              "Linear attention by a gated delta net in place of softmax attention, as in "
              "Qwen3-Next.");
  row("attention_layers", delta_net.attention_layers)
      .layer_flag("--linear-attention-freq", 0, "Every N-th layer keeps softmax attention. Or a "
                  "list such as [1,1,0]*4, in which 1 means a delta net. Default: no layer keeps it.");
  row("key_heads", delta_net.heads.keys).size(kMaxDeltaHeads)
      .flag("--linear-num-key-heads", "The query and key heads of a delta net. Default: 16.");
  row("value_heads", delta_net.heads.values).size(kMaxDeltaHeads)
      .flag("--linear-num-value-heads", "Its value heads, a multiple of those. Default: 32.");
  row("key_size", delta_net.heads.key_size).size(kMaxDeltaHeadSize)
      .flag("--linear-key-head-dim", "The size of its query and key heads. Default: 128.");
  row("value_size", delta_net.heads.value_size).size(kMaxDeltaHeadSize)
      .flag("--linear-value-head-dim", "The size of its value heads. Default: 128.");
  row("taps", delta_net.taps).size(kMaxTaps)
      .flag("--linear-conv-kernel-dim", "The tokens that its causal convolution spans. Default: 4.");

  const bool has_attention = !delta_net.is_enabled || !delta_net.attention_layers.empty();
  for (const char* key : {"head_norms", "window", "attention_sinks", "attention_logit_cap",
                          "output_gate", "attention_dropout", "softmax_scale", "qkv_biases",
                          "attention_output_bias"})
    table.at(key).only_if(has_attention, "when every layer is a delta net");
}
// clang-format on

void check_delta_net(const ModelConfig& model) {
  const DeltaHeads& heads = model.delta_net.heads;
  if (heads.values % heads.keys != 0) {
    refuse("--linear-num-key-heads {} must divide --linear-num-value-heads {}; try {}", heads.keys,
           heads.values, nearest_divisor(heads.values, heads.keys));
  }
  if (model.has_normed_residual) {
    refuse(
        "--experimental-attention-variant cannot be combined with "
        "--apply-residual-connection-post-layernorm; leave one out");
  }
}

}  // namespace megalith::gpt
