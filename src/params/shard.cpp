#include "params/shard.h"

#include <algorithm>

#include "base/hash.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

/// Calls `visit(spec, global box, its elements in flat)` for all that a shard holds or owns. A run
/// of a piece's elements is up to three boxes: the end of a row, whole rows, and the start of a
/// row.
template <class Visit>
void for_boxes(const Shard& shard, const Tensor& flat, Holding holding, const Visit& visit) {
  const bool owned_only = holding == Holding::kOwned;
  for (const Parameter& parameter : shard.unit->parameters()) {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      if (owned_only && piece.is_copy) continue;
      const Extent run = extent_of(parameter, piece);
      const Extent wanted = overlap(run, owned_only ? shard.owned : shard.held);
      const int64_t width = piece.global.shape.columns;
      for (int64_t at = wanted.first; at < wanted.end();) {
        const int64_t row = (at - run.first) / width;
        const int64_t column = (at - run.first) % width;
        const int64_t left = wanted.end() - at;
        const Shape shape = column == 0 && left >= width ? Shape{left / width, width}
                                                         : Shape{1, std::min(left, width - column)};
        visit(parameter.spec(), Box{piece.global.row + row, piece.global.column + column, shape},
              flat.view(shape, at - shard.held.first));
        at += shape.size();
      }
    }
  }
}

}  // namespace

Extent extent_of(const Parameter& parameter) {
  return {parameter.offset(), parameter.spec().placement.local.size()};
}

Extent extent_of(const Parameter& parameter, const Piece& piece) {
  const int64_t stride = parameter.spec().placement.local.columns;
  return {parameter.offset() + piece.local.row * stride + piece.local.column,
          piece.local.shape.size()};
}

int64_t Shard::decayed() const { return overlap(held, {0, unit->decayed_size()}).count; }

Tensor Shard::within(const Tensor& flat, const Extent& extent) const {
  return flat ? flat.view({1, extent.count}, extent.first - held.first) : Tensor();
}

Shard Shard::part(const Extent& extent) const {
  Shard cut = *this;
  cut.held = extent;
  cut.owned = overlap(owned, extent);
  for (Tensor* flat : {&cut.master, &cut.rounded, &cut.gradient}) *flat = within(*flat, extent);
  return cut;
}

std::vector<Tensor> Shard::owned_parts(const Tensor& flat) const {
  std::vector<Extent> copies;
  for (const Parameter& parameter : unit->parameters()) {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      if (piece.is_copy) copies.push_back(extent_of(parameter, piece));
    }
  }
  std::ranges::sort(copies, {}, &Extent::first);
  copies.push_back({held.end(), 0});

  // Padding is zero, so all that lies between two copies can be taken at once.
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const Extent& copy : copies) {
    const Extent between = overlap(owned, {start, copy.first - start});
    if (between.count > 0) parts.push_back(within(flat, between));
    start = copy.end();
  }
  return parts;
}

int64_t Shard::owned_count() const {
  int64_t count = 0;
  for_boxes(
      *this, master, Holding::kOwned,
      [&](const ParameterSpec&, const Box& box, const Tensor&) { count += box.shape.size(); });
  return count;
}

void Shard::list(const Tensor& flat, std::string_view suffix, Holding holding,
                 std::vector<PlacedTensor>& out) const {
  for_boxes(
      *this, flat, holding, [&](const ParameterSpec& spec, const Box& box, const Tensor& local) {
        const Placement placement{spec.placement.global, box.shape, {{box, {0, 0, box.shape}}}};
        out.push_back({spec.name + std::string(suffix), placement, local});
      });
}

void Shard::initialise(Device& device, uint64_t seed) const {
  for_boxes(*this, master, Holding::kHeld,
            [&](const ParameterSpec& spec, const Box& box, const Tensor& local) {
              if (spec.start.deviation == 0)
                return launch(device, Fill{.out = local, .value = spec.start.constant});
              const int64_t row_step = spec.placement.global.columns;
              launch(device, FillNormal{.out = local,
                                        .stream = random_stream(seed, spec.name),
                                        .first = box.row * row_step + box.column,
                                        .row_step = row_step,
                                        .deviation = spec.start.deviation});
            });
}

}  // namespace megalith
