#include "models/builder.h"

#include <fmt/format.h>

#include <utility>

#include "base/hash.h"

namespace megalith {

Builder::Builder(Unit& unit, std::string prefix, const ModelSetup& setup)
    : unit_(unit), prefix_(std::move(prefix)), setup_(setup) {}

ParameterSpec Builder::matrix_spec(std::string_view name, Placement placement,
                                   double deviation) const {
  return {.name = prefix_ + std::string(name),
          .placement = std::move(placement),
          .start = {.deviation = static_cast<float>(deviation)},
          .decays = true};
}

Parameter* Builder::matrix(std::string_view name, Placement placement, double deviation) const {
  return unit_.add(matrix_spec(name, std::move(placement), deviation));
}

Parameter* Builder::table(std::string_view name, Placement placement, double deviation) const {
  ParameterSpec spec = matrix_spec(name, std::move(placement), deviation);
  spec.is_table = true;
  return unit_.add(std::move(spec));
}

Parameter* Builder::vector(std::string_view name, Placement placement, float value) const {
  return unit_.add({.name = prefix_ + std::string(name),
                    .placement = std::move(placement),
                    .start = {.constant = value}});
}

Placement Builder::summed(Shape shape) const {
  Placement placement = replicated(shape);
  if (setup_.tensor.parts > 1) placement.partial = {0, 0, shape};
  return placement;
}

Placement Builder::on_stream(Shape shape) const {
  return setup_.shards_tokens ? summed(shape) : replicated(shape);
}

Placement Builder::split_rows(Shape shape, int64_t multiple) const {
  return Placement::rows(shape, {{setup_.tensor.of(shape.rows)}}, multiple);
}

Normalization Builder::norm(std::string_view name, const Placement& placement, NormKind kind,
                            double epsilon) const {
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
  return {.weight = matrix(name + ".weight", place(shape.columns), style.deviation),
          .bias = style.has_biases ? vector(name + ".bias", place(1).transposed(), 0) : nullptr,
          .allows_fp8 = true};
}

Linear Builder::into_stream(const std::string& name, Shape shape, const Extent& inputs,
                            const LinearStyle& style) const {
  const Placement placement = Placement::rows({shape.columns, shape.rows}, {{inputs}}).transposed();
  return {
      .weight = matrix(name + ".weight", placement, style.stream_deviation),
      .bias = style.has_biases ? vector(name + ".bias", replicated({1, shape.rows}), 0) : nullptr,
      .allows_fp8 = true};
}

Linear Builder::dense(const std::string& name, Shape shape, double deviation) const {
  return {matrix(name + ".weight", on_stream(shape), deviation),
          vector(name + ".bias", on_stream({1, shape.rows}), 0)};
}

Linear Builder::to_heads(const std::string& name, int64_t hidden, const Heads& heads,
                         Projection projection, const LinearStyle& style) const {
  const HeadShare share(heads, setup_.tensor);
  const int64_t width = heads.width(projection);
  // Each copy of a key/value head gets the gradient of its own queries.
  const bool has_copies = share.copies_key_values && projection != Projection::kQueries;
  const int64_t copied = has_copies ? 2 * heads.key_width() : 0;
  return from_stream(name, {width, hidden}, share.columns(projection), {width - copied, copied},
                     style);
}

Linear Builder::from_heads(const std::string& name, int64_t hidden, const Heads& heads,
                           const LinearStyle& style) const {
  const Band own = HeadShare(heads, setup_.tensor).columns(Projection::kQueries).front();
  return into_stream(name, {hidden, heads.query_width()}, own.extent, style);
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
