#include "models/tensor_map.h"

#include <fmt/format.h>

namespace megalith {
namespace {

std::string weight_of(const std::string& module) { return module + ".weight"; }

}  // namespace

TensorMap TensorMap::within(std::string_view our_prefix, std::string_view their_prefix) const {
  TensorMap inner = *this;
  inner.ours += our_prefix;
  inner.theirs += their_prefix;
  return inner;
}

TensorMap TensorMap::block(std::string_view list, int64_t index) const {
  return within(fmt::format("layers.{}.", index), fmt::format("{}.{}.", list, index));
}

MappedTensor& TensorMap::vector(const std::string& name, const std::string& key,
                                int64_t size) const {
  const Shape shape{1, size};
  return tensors.emplace_back(
      MappedTensor{theirs + key, {size}, {{ours + name, shape, {0, 0, shape}}}});
}

MappedTensor& TensorMap::matrix(const std::string& name, const std::string& module,
                                Shape shape) const {
  return tensors.emplace_back(MappedTensor{theirs + weight_of(module),
                                           {shape.rows, shape.columns},
                                           {{ours + name, shape, {0, 0, shape}}}});
}

MappedTensor& TensorMap::table(const std::string& name, const std::string& module,
                               int64_t rows) const {
  return matrix(name, module, {rows, model.hidden});
}

void TensorMap::positions(const std::string& name, const std::string& module,
                          int64_t unused_rows) const {
  MappedTensor& tensor = table(name, module, unused_rows + model.max_positions);
  if (model.positions != nn::Positions::kLearned) tensor.parts.clear();
}

void TensorMap::vocabulary(const std::string& embedding, const std::string& head,
                           std::vector<std::string> aliases) const {
  const TensorMap root{model, tensors};
  if (model.vocabulary.is_tied) aliases.push_back(head);
  MappedTensor& tensor = root.table("embedding.words", embedding, model.vocabulary.size);
  for (const std::string& alias : aliases) tensor.aliases.push_back(weight_of(alias));
  if (!model.vocabulary.is_tied) root.table("head.weight", head, model.vocabulary.size);
}

void TensorMap::norm(const std::string& name, const std::string& module) const {
  norm(name, module, model.hidden);
}

// The aliases are TensorFlow's names, which the first BERTs keep.
void TensorMap::norm(const std::string& name, const std::string& module, int64_t size) const {
  MappedTensor& gain = vector(name + ".gain", weight_of(module), size);
  gain.aliases = {theirs + module + ".gamma"};
  if (model.norm.is_zero_centered != has_zero_centered_norms)
    gain.parts.front().offset = has_zero_centered_norms ? -1 : 1;
  if (model.norm.kind == NormKind::kLayer)
    vector(name + ".bias", module + ".bias", size).aliases = {theirs + module + ".beta"};
}

void TensorMap::linear(const std::string& name, int64_t inputs,
                       const std::vector<LinearPart>& parts, bool is_biased) const {
  int64_t outputs = 0;
  for (const LinearPart& part : parts) outputs += part.rows;
  for (int64_t first = 0; const auto& [module, rows] : parts) {
    const TensorPart weight{.name = ours + name + ".weight",
                            .shape = {outputs, inputs},
                            .box = {first, 0, {rows, inputs}},
                            .is_transposed = is_transposed};
    tensors.push_back({theirs + weight_of(module),
                       is_transposed ? Extents{inputs, rows} : Extents{rows, inputs},
                       {weight}});
    if (has_biases || is_biased) tensors.push_back({theirs + module + ".bias", {rows}});
    if (is_biased)
      tensors.back().parts = {{ours + name + ".bias", {1, outputs}, {0, first, {1, rows}}}};
    first += rows;
  }
}

void TensorMap::self_attention(const AttentionModules& modules) const {
  const Heads& heads = model.attention.heads;
  linear("attention.qkv", model.hidden,
         {{modules.query, heads.query_width()},
          {modules.key, heads.key_width()},
          {modules.value, heads.key_width()}},
         has_qkv_biases());
  attention_output("attention.output", modules.output);
}

void TensorMap::cross_attention(const AttentionModules& modules) const {
  const Heads& heads = model.attention.heads;
  linear("cross_attention.query", model.hidden, {{modules.query, heads.query_width()}},
         has_qkv_biases());
  linear("cross_attention.key_value", model.hidden,
         {{modules.key, heads.key_width()}, {modules.value, heads.key_width()}}, has_qkv_biases());
  attention_output("cross_attention.output", modules.output);
}

void TensorMap::attention_output(const std::string& name, const std::string& module) const {
  linear(name, model.attention.heads.query_width(), {{module, model.hidden}},
         model.has_biases || model.attention.has_output_bias);
}

void TensorMap::qkv_by_head(const std::string& module) const {
  const Heads& heads = model.attention.heads;
  const int64_t width = heads.width(kQkv);
  MappedTensor weight{theirs + weight_of(module), {width, model.hidden}};
  MappedTensor bias{theirs + module + ".bias", {width}};
  for (int64_t i = 0; i < 3 * heads.queries; ++i) {
    const int64_t own = i % 3 * heads.query_width() + i / 3 * heads.size;
    weight.parts.push_back({ours + "attention.qkv.weight",
                            {width, model.hidden},
                            {own, 0, {heads.size, model.hidden}},
                            i * heads.size});
    if (!has_qkv_biases()) continue;
    bias.parts.push_back(
        {ours + "attention.qkv.bias", {1, width}, {0, own, {1, heads.size}}, 0, i * heads.size});
  }
  tensors.insert(tensors.end(), {weight, bias});
}

void TensorMap::mlp(const std::vector<std::string>& up, const std::string& down) const {
  mlp(up, down, model.mlp.width);
}

void TensorMap::mlp(const std::vector<std::string>& up, const std::string& down,
                    int64_t width) const {
  std::vector<LinearPart> parts;
  parts.reserve(up.size());
  for (const std::string& module : up) parts.push_back({module, width});
  linear("mlp.up", model.hidden, parts, model.has_biases);
  linear("mlp.down", width, {{down, model.hidden}}, model.has_biases);
}

}  // namespace megalith
