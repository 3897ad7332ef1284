#include "models/gpt/latent_attention_fields.h"

#include "base/error.h"

namespace megalith::gpt {

// clang-format off

void add_latent_attention_fields(FieldTable& table, nn::LatentSettings& latent) {
  const auto add = [&](const char* key, auto& member) -> Field& {
    return table.add(std::string("latent/") + key, member).stored_if(latent.is_used)
        .only_if(latent.is_used, "without --multi-latent-attention");
  };
  table.add("latent_attention", latent.is_used).stored_if(latent.is_used)
      .toggle("--multi-latent-attention", true, "Multi-head latent attention (MLA), as in "
              "DeepSeek-V3. It implies RoPE, and --qk-layernorm then normalises the latents.");
  add("query_rank", latent.query_rank).size()
      .flag("--q-lora-rank", "The width of MLA's latent for the queries. Default: they have none.");
  add("key_value_rank", latent.key_value_rank).size()
      .flag("--kv-lora-rank", "The width of its latent for the keys and values. Default: 32.");
  add("plain_size", latent.plain_size).size()
      .flag("--qk-head-dim", "The channels of an MLA head's query and key that RoPE does not "
            "rotate. Default: 128.");
  add("rotary_size", latent.rotary_size).size()
      .flag("--qk-pos-emb-head-dim", "The further channels that it rotates. Default: 64.");
  add("value_size", latent.value_size).size()
      .flag("--v-head-dim", "The size of an MLA head's value. Default: 128.");
  add("exports_interleaved", latent.exports_interleaved);
}

// clang-format on

void check_latent_attention(const ModelConfig& model) {
  const Heads& heads = model.attention.heads;
  const nn::LatentSettings& latent = model.attention.latent;
  const auto exclude = [](bool is_given, const char* flag, const char* reason) {
    if (is_given) refuse("{} does not work with --multi-latent-attention, {}", flag, reason);
  };
  exclude(heads.key_values != heads.queries, "--num-key-value-heads",
          "in which every head has its own keys and values; leave it out");
  exclude(heads.size != latent.key_size(), "--kv-channels",
          "whose heads have the sizes --qk-head-dim, --qk-pos-emb-head-dim and --v-head-dim");
  exclude(model.has_normed_residual, "--apply-residual-connection-post-layernorm",
          "whose blocks add to their input; leave it out");
  exclude(model.attention.qk_norm_spans_heads, "--qk-layernorm-across-heads",
          "which normalises the latents; leave it out");
  exclude(model.attention.has_output_gate, "--attention-output-gate",
          "which has no such gate; leave it out");
  if (latent.rotary_size % 2 != 0)
    refuse("--qk-pos-emb-head-dim (qk_rope_head_dim) must be even, not {}", latent.rotary_size);
  if (constexpr int64_t kMaxWidth = 1 << 24; heads.queries * latent.value_size > kMaxWidth)
    refuse("--v-head-dim must be at most {}, not {}", kMaxWidth / heads.queries, latent.value_size);
}

}  // namespace megalith::gpt
