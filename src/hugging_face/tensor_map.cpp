#include "hugging_face/tensor_map.h"

#include <fmt/core.h>

#include "hugging_face/config.h"

namespace megalith {
namespace {

/// Their linear layer, as so many rows of one of ours.
struct Projection {
  std::string_view module;
  int64_t rows;
};

struct LinearNames {
  std::string_view name;
  int64_t inputs;
  std::vector<Projection> projections;
};

struct Names {
  std::string_view words;
  std::string_view layers;
  std::string_view attention_norm;
  std::string_view mlp_norm;
  std::string_view final_norm;
  std::vector<LinearNames> linears;
};

Names gpt2_names(const ModelSettings& settings) {
  const int64_t hidden = settings.hidden;
  return {.words = "wte",
          .layers = "h",
          .attention_norm = "ln_1",
          .mlp_norm = "ln_2",
          .final_norm = "ln_f",
          .linears = {{"attention.qkv", hidden, {{"attn.c_attn", 3 * hidden}}},
                      {"attention.output", hidden, {{"attn.c_proj", hidden}}},
                      {"mlp.up", hidden, {{"mlp.c_fc", settings.mlp_width}}},
                      {"mlp.down", settings.mlp_width, {{"mlp.c_proj", hidden}}}}};
}

Names llama_names(const ModelSettings& settings) {
  const int64_t hidden = settings.hidden;
  const int64_t inner = settings.mlp_width;
  const Heads& heads = settings.heads;
  return {.words = "embed_tokens",
          .layers = "layers",
          .attention_norm = "input_layernorm",
          .mlp_norm = "post_attention_layernorm",
          .final_norm = "norm",
          .linears = {{"attention.qkv",
                       hidden,
                       {{"self_attn.q_proj", heads.query_width()},
                        {"self_attn.k_proj", heads.key_width()},
                        {"self_attn.v_proj", heads.key_width()}}},
                      {"attention.output", heads.query_width(), {{"self_attn.o_proj", hidden}}},
                      {"mlp.up", hidden, {{"mlp.gate_proj", inner}, {"mlp.up_proj", inner}}},
                      {"mlp.down", inner, {{"mlp.down_proj", hidden}}}}};
}

/// Adds the tensors of modules that share a prefix on each side.
struct Scope {
  const ModelSettings& settings;
  std::vector<MappedTensor>& tensors;
  std::string theirs;
  std::string ours;

  MappedTensor& add(std::string_view module, std::string_view leaf, const std::string& name,
                    Shape shape, const Box& box, Extents extents) const {
    return tensors.emplace_back(MappedTensor{fmt::format("{}{}.{}", theirs, module, leaf),
                                             std::move(extents), ours + name, shape, box});
  }

  MappedTensor& table(std::string_view module, const std::string& name, int64_t rows) const {
    const Shape shape{rows, settings.hidden};
    return add(module, "weight", name, shape, {0, 0, shape}, {rows, settings.hidden});
  }

  void norm(std::string_view module, const std::string& name) const {
    const Shape shape{1, settings.hidden};
    add(module, "weight", name + ".gain", shape, {0, 0, shape}, {settings.hidden});
    if (settings.norm != NormKind::kLayer) return;
    add(module, "bias", name + ".bias", shape, {0, 0, shape}, {settings.hidden});
  }

  /// GPT-2's Conv1D stores its matrix as [inputs, outputs], and always has a bias.
  void linear(const LinearNames& names) const {
    const bool is_conv = !is_llama(settings);
    const std::string name(names.name);
    const int64_t inputs = names.inputs;
    int64_t outputs = 0;
    for (const Projection& projection : names.projections) outputs += projection.rows;
    int64_t first = 0;
    for (const auto& [module, rows] : names.projections) {
      add(module, "weight", name + ".weight", {outputs, inputs}, {first, 0, {rows, inputs}},
          is_conv ? Extents{inputs, rows} : Extents{rows, inputs})
          .is_transposed = is_conv;
      if (settings.has_biases || is_conv) {
        add(module, "bias", name + ".bias", {1, outputs}, {0, first, {1, rows}}, {rows}).is_absent =
            !settings.has_biases;
      }
      first += rows;
    }
  }
};

}  // namespace

std::vector<MappedTensor> map_tensors(const ModelSettings& settings) {
  const Names names = is_llama(settings) ? llama_names(settings) : gpt2_names(settings);
  std::vector<MappedTensor> tensors;
  const Scope body{settings, tensors, std::string(body_prefix(settings))};
  body.table(names.words, "embedding.words", settings.vocabulary);
  if (!is_llama(settings)) {
    body.table("wpe", "embedding.positions", settings.max_positions).is_absent =
        settings.positions == Positions::kNone;
  }
  for (int64_t i = 0; i < settings.layers; ++i) {
    const Scope layer{settings, tensors, fmt::format("{}{}.{}.", body.theirs, names.layers, i),
                      fmt::format("layers.{}.", i)};
    layer.norm(names.attention_norm, "attention_norm");
    layer.norm(names.mlp_norm, "mlp_norm");
    for (const LinearNames& linear : names.linears) layer.linear(linear);
  }
  body.norm(names.final_norm, "final_norm");
  if (!settings.is_tied)
    Scope{settings, tensors}.table("lm_head", "head.weight", settings.vocabulary);
  return tensors;
}

std::string_view body_prefix(const ModelSettings& settings) {
  return is_llama(settings) ? "model." : "transformer.";
}

}  // namespace megalith
