#include "models/builder.h"

#include <fmt/core.h>

#include <utility>

#include "base/hash.h"

namespace megalith {

Builder::Builder(Unit& unit, std::string prefix, const ModelSetup& setup)
    : unit_(unit), prefix_(std::move(prefix)), setup_(setup) {}

Parameter* Builder::matrix(std::string_view name, Placement placement, double deviation) const {
  return unit_.add({.name = prefix_ + std::string(name),
                    .placement = std::move(placement),
                    .start = {.deviation = static_cast<float>(deviation)},
                    .decays = true});
}

Parameter* Builder::vector(std::string_view name, Placement placement, float value) const {
  return unit_.add({.name = prefix_ + std::string(name),
                    .placement = std::move(placement),
                    .start = {.constant = value}});
}

Parameter* Builder::table(std::string_view name, Shape shape, double deviation) const {
  return matrix(name, replicated(shape), deviation);
}

Parameter* Builder::vocabulary(std::string_view name, Shape shape, double deviation,
                               int64_t multiple) const {
  return matrix(name, Placement::rows(shape, {{setup_.tensor.of(shape.rows)}}, multiple),
                deviation);
}

Normalization Builder::norm(std::string_view name, int64_t size, NormKind kind,
                            double epsilon) const {
  Placement placement = replicated({1, size});
  if (setup_.shards_tokens) placement.partial = {0, 0, placement.global};
  return {kind, static_cast<float>(epsilon), vector(fmt::format("{}.gain", name), placement, 1),
          kind == NormKind::kLayer ? vector(fmt::format("{}.bias", name), placement, 0) : nullptr};
}

DropoutSite Builder::dropout(std::string_view name, double probability) const {
  return {static_cast<float>(probability),
          random_stream(setup_.seed, fmt::format("{}{}.dropout", prefix_, name))};
}

Linear Builder::from_stream(const std::string& name, Shape shape, const std::vector<Band>& outputs,
                            const Extent& partial, const LinearStyle& style) const {
  const auto place = [&](int64_t inputs) {
    Placement placement = Placement::rows({shape.rows, inputs}, outputs);
    placement.partial = {partial.first, 0, {partial.count, inputs}};
    return placement;
  };
  return {matrix(name + ".weight", place(shape.columns), style.deviation),
          style.has_biases ? vector(name + ".bias", place(1).transposed(), 0) : nullptr};
}

Linear Builder::into_stream(const std::string& name, Shape shape, const Extent& inputs,
                            const LinearStyle& style) const {
  const Placement placement = Placement::rows({shape.columns, shape.rows}, {{inputs}}).transposed();
  return {matrix(name + ".weight", placement, style.stream_deviation),
          style.has_biases ? vector(name + ".bias", replicated({1, shape.rows}), 0) : nullptr};
}

AttentionParts Builder::attention(int64_t layer, int64_t hidden, const Heads& heads,
                                  double probability, const LinearStyle& style) const {
  const HeadShare share(heads, setup_.tensor);
  // Each copy of a key/value head gets the gradient of its own queries.
  const Extent partial{heads.query_width(), share.copies_key_values ? 2 * heads.key_width() : 0};
  return {
      from_stream("attention.qkv", {heads.fused_width(), hidden}, share.columns, partial, style),
      {share.heads, share.first_query, dropout("attention.scores", probability), layer},
      into_stream("attention.output", {hidden, heads.query_width()}, share.columns.front().extent,
                  style)};
}

Mlp Builder::mlp(int64_t hidden, int64_t width, Activation activation,
                 const LinearStyle& style) const {
  const Extent part = setup_.tensor.of(width);
  const int64_t branches = inputs_per_output(activation);
  std::vector<Band> outputs(branches, {part});
  outputs.back().extent.first += (branches - 1) * width;
  return {from_stream("mlp.up", {branches * width, hidden}, outputs, {}, style), activation,
          into_stream("mlp.down", {hidden, width}, part, style)};
}

}  // namespace megalith
