#include "models/builder.h"

#include <fmt/core.h>

#include <utility>

#include "base/hash.h"

namespace megalith {

Builder::Builder(Unit& unit, std::string prefix, uint64_t seed)
    : unit_(unit), prefix_(std::move(prefix)), seed_(seed) {}

Parameter* Builder::matrix(std::string_view name, Shape shape, double deviation,
                           int64_t row_multiple) const {
  return unit_.add({.name = prefix_ + std::string(name),
                    .placement = Placement::whole(shape, row_multiple),
                    .start = {.deviation = static_cast<float>(deviation)},
                    .decays = true});
}

Parameter* Builder::vector(std::string_view name, int64_t size, float value) const {
  return unit_.add({.name = prefix_ + std::string(name),
                    .placement = Placement::whole({1, size}),
                    .start = {.constant = value}});
}

Linear Builder::linear(std::string_view name, Shape shape, double deviation, bool has_bias) const {
  return {matrix(fmt::format("{}.weight", name), shape, deviation),
          has_bias ? vector(fmt::format("{}.bias", name), shape.rows, 0) : nullptr};
}

Normalization Builder::norm(std::string_view name, int64_t size, NormKind kind,
                            double epsilon) const {
  return {kind, static_cast<float>(epsilon), vector(fmt::format("{}.gain", name), size, 1),
          kind == NormKind::kLayer ? vector(fmt::format("{}.bias", name), size, 0) : nullptr};
}

DropoutSite Builder::dropout(std::string_view name, double probability) const {
  return {static_cast<float>(probability),
          random_stream(seed_, fmt::format("{}{}.dropout", prefix_, name))};
}

}  // namespace megalith
