#include "params/shard.h"

#include <algorithm>

#include "base/hash.h"
#include "kernels/copy.h"

namespace megalith {

Extent extent_of(const Parameter& parameter) {
  return {parameter.offset(), parameter.spec().placement.local.size()};
}

Extent extent_of(const Parameter& parameter, const Piece& piece) {
  const int64_t stride = parameter.spec().placement.local.columns;
  return {parameter.offset() + piece.local.row * stride + piece.local.column,
          piece.local.shape.size()};
}

int64_t Shard::decayed() const {
  return unit->rule.weight_decay ? held.count : overlap(held, {0, unit->decayed_size()}).count;
}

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

std::vector<Extent> Shard::owned_parts() const {
  std::vector<Extent> copies;
  for (const Parameter& parameter : unit->parameters()) {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      if (piece.is_copy) copies.push_back(extent_of(parameter, piece));
    }
  }
  std::ranges::sort(copies, {}, &Extent::first);
  copies.push_back({held.end(), 0});

  // Padding is zero, so all that lies between two copies can be taken at once.
  std::vector<Extent> parts;
  int64_t start = 0;
  for (const Extent& copy : copies) {
    const Extent between = overlap(owned, {start, copy.first - start});
    if (between.count > 0) parts.push_back(between);
    start = copy.end();
  }
  return parts;
}

// A run of a piece's elements is up to three boxes: the end of a row, whole rows, and the start of
// a row.
std::vector<ShardBox> Shard::boxes(Holding holding) const {
  const bool owned_only = holding == Holding::kOwned;
  std::vector<ShardBox> found;
  for (const Parameter& parameter : unit->parameters()) {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      if (owned_only && piece.is_copy) continue;
      const Extent run = extent_of(parameter, piece);
      const Extent wanted = overlap(run, owned_only ? owned : held);
      const int64_t width = piece.global.shape.columns;
      for (int64_t at = wanted.first; at < wanted.end();) {
        const int64_t row = (at - run.first) / width;
        const int64_t column = (at - run.first) % width;
        const int64_t left = wanted.end() - at;
        const Shape shape = column == 0 && left >= width ? Shape{left / width, width}
                                                         : Shape{1, std::min(left, width - column)};
        const Box global{piece.global.row + row, piece.global.column + column, shape};
        found.push_back({&parameter.spec(), global, at - held.first});
        at += shape.size();
      }
    }
  }
  return found;
}

int64_t Shard::owned_count() const {
  int64_t count = 0;
  for (const ShardBox& box : boxes(Holding::kOwned)) count += box.global.shape.size();
  return count;
}

void Shard::list(const Tensor& flat, std::string_view suffix, Holding holding,
                 std::vector<PlacedTensor>& out) const {
  for (const ShardBox& box : boxes(holding)) {
    const Shape shape = box.global.shape;
    const Placement placement{box.spec->placement.global, shape, {{box.global, {0, 0, shape}}}};
    out.push_back({box.spec->name + std::string(suffix), placement, box.within(flat)});
  }
}

void Shard::initialise(Device& device, uint64_t seed) const {
  for (const ShardBox& box : boxes(Holding::kHeld)) {
    const auto [stddev, constant] = box.spec->init;
    if (stddev == 0) {
      launch(device, Fill{.out = box.within(master), .value = constant});
    } else {
      launch(device, FillNormal{.out = box.within(master),
                                .stream = random_stream(seed, box.spec->name),
                                .first = box.first(),
                                .row_step = box.row_step(),
                                .stddev = stddev});
    }
  }
}

}  // namespace megalith
