#include "hugging_face/tensor_map.h"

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
      MappedTensor{theirs + key, {size}, ours + name, shape, {0, 0, shape}});
}

MappedTensor& TensorMap::matrix(const std::string& name, const std::string& module,
                                Shape shape) const {
  return tensors.emplace_back(MappedTensor{
      theirs + weight_of(module), {shape.rows, shape.columns}, ours + name, shape, {0, 0, shape}});
}

MappedTensor& TensorMap::table(const std::string& name, const std::string& module,
                               int64_t rows) const {
  return matrix(name, module, {rows, settings.hidden});
}

void TensorMap::vocabulary(const std::string& words, const std::string& head,
                           std::vector<std::string> twins) const {
  const TensorMap root{settings, tensors};
  if (settings.is_tied) twins.push_back(head);
  MappedTensor& tensor = root.table("embedding.words", words, settings.vocabulary);
  for (const std::string& twin : twins) tensor.twins.push_back(weight_of(twin));
  if (!settings.is_tied) root.table("head.weight", head, settings.vocabulary);
}

void TensorMap::norm(const std::string& name, const std::string& module) const {
  norm(name, module, settings.hidden);
}

// The second names are TensorFlow's, which the first BERTs keep.
void TensorMap::norm(const std::string& name, const std::string& module, int64_t size) const {
  vector(name + ".gain", weight_of(module), size).twins = {theirs + module + ".gamma"};
  if (settings.norm == NormKind::kLayer)
    vector(name + ".bias", module + ".bias", size).twins = {theirs + module + ".beta"};
}

void TensorMap::linear(const std::string& name, int64_t inputs,
                       const std::vector<LinearPart>& parts, bool is_biased) const {
  int64_t outputs = 0;
  for (const LinearPart& part : parts) outputs += part.rows;
  int64_t first = 0;
  for (const auto& [module, rows] : parts) {
    MappedTensor& weight = matrix(name + ".weight", module, {rows, inputs});
    weight.shape.rows = outputs;
    weight.box.row = first;
    weight.is_transposed = is_transposed;
    if (is_transposed) weight.extents = {inputs, rows};
    if (has_biases || is_biased) {
      MappedTensor& bias = vector(name + ".bias", module + ".bias", rows);
      bias.shape.columns = outputs;
      bias.box.column = first;
      bias.is_absent = !is_biased;
    }
    first += rows;
  }
}

void TensorMap::self_attention(const AttentionModules& modules) const {
  const Heads& heads = settings.heads;
  linear("attention.qkv", settings.hidden,
         {{modules.query, heads.query_width()},
          {modules.key, heads.key_width()},
          {modules.value, heads.key_width()}},
         settings.has_biases || settings.has_qkv_biases);
  linear("attention.output", heads.query_width(), {{modules.output, settings.hidden}},
         settings.has_biases);
}

void TensorMap::cross_attention(const AttentionModules& modules) const {
  const Heads& heads = settings.heads;
  const bool is_biased = settings.has_biases || settings.has_qkv_biases;
  linear("cross_attention.query", settings.hidden, {{modules.query, heads.query_width()}},
         is_biased);
  linear("cross_attention.key_value", settings.hidden,
         {{modules.key, heads.key_width()}, {modules.value, heads.key_width()}}, is_biased);
  linear("cross_attention.output", heads.query_width(), {{modules.output, settings.hidden}},
         settings.has_biases);
}

void TensorMap::mlp(const std::vector<std::string>& up, const std::string& down) const {
  std::vector<LinearPart> parts;
  parts.reserve(up.size());
  for (const std::string& module : up) parts.push_back({module, settings.mlp_width});
  linear("mlp.up", settings.hidden, parts, settings.has_biases);
  linear("mlp.down", settings.mlp_width, {{down, settings.hidden}}, settings.has_biases);
}

}  // namespace megalith
