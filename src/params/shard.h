// The elements of a unit whose master weights and optimizer state live on this rank: all of them,
// or one ZeRO rank's equal part, which may begin and end in the middle of a parameter's row.
#pragma once

#include <string_view>
#include <vector>

#include "params/unit.h"

namespace megalith {

/// Every element of a model is held by one rank or more, and owned by exactly one, which saves it
/// and counts it in the gradient norm.
enum class Holding { kHeld, kOwned };

/// Where a parameter's elements, or a piece's, lie in the flat buffer of its unit.
Extent extent_of(const Parameter& parameter);
Extent extent_of(const Parameter& parameter, const Piece& piece);

/// A box of a parameter's global tensor, whose elements lie side by side in a shard.
struct ShardBox {
  const ParameterSpec* spec = nullptr;
  Box global;
  int64_t offset = 0;  ///< In a buffer like the shard's master weights.

  Tensor within(const Tensor& flat) const { return flat.view(global.shape, offset); }

  /// Its element (i, j) is number `first() + i * row_step() + j` of the global tensor.
  int64_t first() const { return global.row * row_step() + global.column; }
  int64_t row_step() const { return spec->placement.global.columns; }
};

struct Shard {
  const Unit* unit = nullptr;
  Extent held;            ///< In the unit's flat buffer. The tensors below are [1, held.count].
  Extent owned;           ///< A part of `held`. Pieces that are copies are never owned.
  bool is_whole = false;  ///< Whether every replica holds the whole unit, as without ZeRO.
  Tensor master;          ///< The most precise weights that are kept.
  Tensor rounded;         ///< The compute weights. Empty if `master` serves as those.
  Tensor gradient;        ///< Summed over all passes and ranks by the time of an update.

  /// How many leading elements decay.
  int64_t decayed() const;

  /// The elements of a buffer like `master` that lie in an extent within what is held.
  Tensor within(const Tensor& flat, const Extent& extent) const;

  /// The same shard, cut down to an extent within what is held.
  Shard part(const Extent& extent) const;

  /// The parts of the unit's flat buffer that are owned, with some padding, which is zero.
  std::vector<Extent> owned_parts() const;

  /// How many elements are owned, without padding.
  int64_t owned_count() const;

  /// The boxes that it holds or owns, without padding.
  std::vector<ShardBox> boxes(Holding holding) const;

  /// Appends the boxes that lie in a buffer like `master`, named `<parameter><suffix>`.
  void list(const Tensor& flat, std::string_view suffix, Holding holding,
            std::vector<PlacedTensor>& out) const;

  /// Sets the master weights to initial values, which depend only on the seed, the parameter's name
  /// and the position in its global tensor.
  void initialise(Device& device, uint64_t seed) const;
};

}  // namespace megalith
