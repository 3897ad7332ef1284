// What the kernels of tiled_attention.h share.
//
// A block owns a tile of 64 tokens of one segment, one head, and one slice of 64 of that head's
// channels; it walks over the tiles of the other tokens. The blocks of a wider head each find the
// same scores, and write their own slice.
#pragma once

#include <cmath>

#include "kernels/attention.h"
#include "kernels/cuda/tile.h"

namespace megalith::gpu {

inline constexpr float kLog2OfE = 1.4426950409F;

extern __shared__ uint4 dynamic_shared_memory[];

template <class Layout>
__device__ Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(dynamic_shared_memory);
}

template <class Number>
__device__ Number larger(Number a, Number b) {
  return b > a ? b : a;
}

template <class Number>
__device__ Number clamped(Number x, Number least, Number most) {
  return smaller(larger(x, least), most);
}

/// Tokens from `first` up to `end`; a tile is the first 64 of them.
struct Tokens {
  int64_t first;
  int64_t end;

  __device__ int64_t count() const { return end - first; }
};

/// All the queries and keys of a segment.
struct Segment {
  Tokens queries;
  Tokens keys;

  /// The key that lines up with a query.
  __device__ int64_t own_key(int64_t query) const { return query + keys.end - queries.end; }
};

/// A tile of queries of one head, and a tile of their segment's keys.
struct Meeting {
  Segment segment;
  Tokens queries;
  Tokens keys;
  int64_t head;

  /// How far the first query's place is ahead of the first key's.
  __device__ int64_t lead() const { return segment.own_key(queries.first) - keys.first; }
};

struct BlockTask {
  int64_t place;  ///< In the list of tiles.
  int64_t segment;
  Tokens tokens;  ///< From its tile to the end of the segment; none for a spare block.
  int64_t head;
  int64_t slice;
};

/// How blocks are dealt out. Segment s starts at place offsets[s] / 64 + s of a list of tiles,
/// which leaves room for all its tiles and wastes one place at most.
struct BlockPlan {
  const int64_t* offsets;
  int64_t segments;
  int64_t places;
  int64_t heads;
  int64_t slices;

  BlockPlan(const Segments& owned, Shape shape, int64_t head_size)
      : offsets(owned.offsets.data<int64_t>()),
        segments(owned.count()),
        places(shape.rows / kTile + segments),
        heads(shape.columns / head_size),
        slices(divide_up(head_size, kTile)) {}

  template <class SharedLayout>
  Grid grid() const {
    return {places * heads * slices, kTileThreads, sizeof(SharedLayout)};
  }

  /// The longest walks should start first: those of late queries, and of early keys.
  __device__ BlockTask task(bool late_first) const {
    const int64_t turn = block_in_grid() / (heads * slices);
    const int64_t place = late_first ? places - 1 - turn : turn;
    int64_t segment = 0;
    for (int64_t past = segments; past - segment > 1;) {
      const int64_t middle = (segment + past) / 2;
      (first_place(middle) <= place ? segment : past) = middle;
    }
    const int64_t first = offsets[segment] + (place - first_place(segment)) * kTile;
    return {place,
            segment,
            {first, offsets[segment + 1]},
            block_in_grid() / slices % heads,
            block_in_grid() % slices};
  }

  __device__ int64_t first_place(int64_t segment) const {
    return offsets[segment] / kTile + segment;
  }
};

/// One bit for each query and key of a pair of tiles: whether dropout keeps that weight.
using KeptBits = uint32_t[kTile][kTile / 32];

class TileDropout {
 public:
  TileDropout(const DropoutMask& mask, Sight sight, int64_t first_key_place)
      : draw_(mask),
        origins_(matrix<int64_t>(mask ? mask.origins : Tensor())),
        scale_(draw_.scale()),
        keys_continue_sample_(sight.is_causal),
        first_key_place_(first_key_place) {}

  /// Each thread draws one word. A segment's tokens follow each other in their sample.
  __device__ void draw(KeptBits& kept, const Meeting& tiles) const {
    const int query = thread_in_block() / 2;
    const int word = thread_in_block() % 2;
    if (!origins_ || query >= tiles.queries.count()) return;
    const int64_t token = tiles.queries.first + query;
    const int64_t start =
        keys_continue_sample_ ? origins_.at(tiles.segment.queries.first, 1) : first_key_place_;
    const int64_t key_place =
        start + tiles.keys.first - tiles.segment.keys.first + int64_t{32} * word;
    uint64_t bits = 0;
    // The 32 keys may start inside a group of the draw, and then reach into a fifth.
#pragma unroll 1
    for (int group = 0; group <= 32 / kGroup; ++group) {
      Group factors;
      draw_.factors(origins_.at(token, 0), origins_.at(token, 1), tiles.head,
                    key_place / kGroup + group, factors.values);
      uint64_t byte = 0;
      for (int i = 0; i < kGroup; ++i) byte |= factors[i] != 0 ? 1U << i : 0U;
      bits |= byte << (group * kGroup);
    }
    kept[query][word] = static_cast<uint32_t>(bits >> (key_place % kGroup));
  }

  __device__ float factor(const KeptBits& kept, int query, int key) const {
    if (!origins_) return 1;
    return (kept[query][key / 32] >> (key % 32) & 1) != 0 ? scale_ : 0;
  }

 private:
  DropoutDraw draw_;
  Matrix<int64_t> origins_;
  float scale_;
  bool keys_continue_sample_;
  int64_t first_key_place_;
};

/// Which keys of a tile the queries of a tile see.
struct Band {
  int least;  ///< Of key - query.
  int most;
  int keys;

  __device__ bool holds(int query, int key) const {
    return key < keys && key - query >= least && key - query <= most;
  }
};

/// A value for each diagonal of a pair of tiles, and so for each thread but the last.
using Diagonals = float[kTileThreads];

__device__ inline int diagonal_of(int query, int key) { return key - query + kTile - 1; }

/// The row of a bias by distance that belongs to a diagonal.
__device__ inline int64_t bias_row(int64_t rows, const Meeting& tiles, int diagonal) {
  return clamped<int64_t>(rows / 2 + diagonal - diagonal_of(0, 0) - tiles.lead(), 0, rows - 1);
}

template <class T>
struct AttentionView {
  Matrix<T> q, k, v, out;
  Matrix<float> log_sums;
  Matrix<float> bias;
  const int64_t* query_offsets;
  const int64_t* key_offsets;
  int64_t head_size;
  int64_t heads_per_key;
  Sight sight;
  float scale;
  TileDropout dropout;

  explicit AttentionView(const AttentionOperands& operands)
      : q(matrix<T>(operands.q)),
        k(matrix<T>(operands.k)),
        v(matrix<T>(operands.v)),
        out(matrix<T>(operands.out)),
        log_sums(matrix<float>(operands.log_sums)),
        bias(matrix<float>(operands.distance_bias)),
        query_offsets(operands.query_segments.offsets.data<int64_t>()),
        key_offsets(operands.key_segments.offsets.data<int64_t>()),
        head_size(operands.head_size),
        heads_per_key(operands.heads() / operands.key_value_heads()),
        sight(operands.sight),
        scale(operands.scale),
        dropout(operands.dropout, sight, operands.first_key_place) {}

  __device__ Segment segment(int64_t number) const {
    return {{query_offsets[number], query_offsets[number + 1]},
            {key_offsets[number], key_offsets[number + 1]}};
  }

  /// Each query of the tile sees some key among the first 64 of these.
  __device__ Tokens keys_seen(const Segment& all, Tokens queries) const {
    if (!sight.is_causal) return all.keys;
    const int64_t own = all.own_key(queries.first);
    return {sight.window > 0 ? larger(all.keys.first, own - sight.window + 1) : all.keys.first,
            smaller(all.keys.end, own + kTile)};
  }

  /// With causality, only for queries and keys that are the same tokens.
  __device__ Tokens queries_seeing(const Segment& all, Tokens keys) const {
    if (!sight.is_causal) return all.queries;
    return {keys.first,
            sight.window > 0 ? smaller(keys.end, keys.first + kTile + sight.window - 1) : keys.end};
  }

  __device__ Band band(const Meeting& tiles) const {
    const auto capped = [](int64_t x) {
      return static_cast<int>(clamped<int64_t>(x, -kTile, kTile));
    };
    return {sight.window > 0 ? capped(tiles.lead() - sight.window + 1) : -kTile,
            sight.is_causal ? capped(tiles.lead()) : kTile, capped(tiles.keys.count())};
  }

  /// The biases are divided by the scale, so that they can be added to q · k.
  __device__ void load_biases(Diagonals& biases, const Meeting& tiles) const {
    if (!bias) return;
    const int diagonal = thread_in_block();
    biases[diagonal] = bias.at(bias_row(bias.rows, tiles, diagonal), tiles.head) / scale;
  }

  /// Some tokens' channels of one head.
  __device__ Matrix<T> part(const Matrix<T>& all, Tokens tokens, int64_t head) const {
    return all.row_range(tokens.first, tokens.count()).column_range(head * head_size, head_size);
  }
};

/// A head's channels from the start of a slice on.
template <class T>
__device__ Matrix<T> from_slice(const Matrix<T>& head, int64_t slice) {
  return head.column_range(slice * kTile, head.columns - slice * kTile);
}

/// The operands of dot products between the block's own tokens and those of another tile.
template <class T>
struct TilePair {
  Tile<T> own;
  Tile<T> other;

  /// own_head · other_headᵀ over all channels. No thread may still be reading the tiles. The
  /// block's slice comes last, so `other` is left holding it; a head of one slice keeps `own` after
  /// the first step of the walk.
  __device__ __forceinline__ TileSums dot_products(const Matrix<T>& own_head,
                                                   const Matrix<T>& other_head, int64_t slice,
                                                   bool is_first_step) {
    const int64_t slices = divide_up(own_head.columns, kTile);
    TileSums sums;
    for (int64_t done = 0; done < slices; ++done) {
      if (done > 0) __syncthreads();
      slice = slice + 1 == slices ? 0 : slice + 1;
      if (is_first_step || slices > 1) own.start_load(from_slice(own_head, slice));
      other.start_load(from_slice(other_head, slice));
      finish_loads();
      add_product_transposed(sums, own, other);
    }
    return sums;
  }
};

}  // namespace megalith::gpu
