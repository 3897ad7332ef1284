// Our own FlashAttention-2, for every type, head size and set of segments. Scores exist only in
// registers, one tile at a time.
//
// A block owns a tile of 64 tokens of one segment and one head, and iterates over the tiles of the
// other tokens. Each step has two of those, such as keys and values, and each is loaded while the
// block multiplies by the other.
//
// A tile holds all of a head of up to 128 channels in a 16-bit type, or 64 in fp32. A wider head is
// cut into slices of 64, whose blocks each find the same scores and write their own slice.
//
// Tokens and heads are counted in 32 bits here, which saves registers. Addresses have 64.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/attention.h"
#include "kernels/gpu/grid.h"
#include "kernels/gpu/tile.h"
#include "kernels/soft_cap.h"

namespace megalith::gpu {

inline constexpr int kWideTile = 128;

/// A wide tile is used only for heads that it holds whole.
template <int kWidth>
inline constexpr bool kHasSlices = kWidth < kWideTile;

/// Calls `body.operator()<T, kWidth>()` with the type and the width of the tiles for these
/// operands.
template <class Body>
void with_tiles(const AttentionOperands& operands, const Body& body) {
  constexpr int64_t kMaxTokens = INT32_MAX / 2;
  if (std::max(operands.q.rows(), operands.k.rows()) > kMaxTokens)
    fail_on_gpu("attend over 2^30 tokens at once");
  with_type(operands.q.type(), [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) {
      if (operands.head_size > kTile && operands.head_size <= kWideTile)
        return body.template operator()<T, kWideTile>();
    }
    body.template operator()<T, kTile>();
  });
}

template <class Number>
__device__ Number clamped(Number x, Number least, Number most) {
  return smaller(larger(x, least), most);
}

/// Tokens from `first` up to `end`; a tile is the first 64 of them.
struct Tokens {
  int first;
  int end;

  __device__ static Tokens of_segment(const int64_t* offsets, int segment) {
    return {static_cast<int>(offsets[segment]), static_cast<int>(offsets[segment + 1])};
  }

  __device__ int count() const { return end - first; }
  __device__ Tokens after_tile() const { return {first + kTile, end}; }
};

/// All the queries and keys of a segment.
struct Segment {
  Tokens queries;
  Tokens keys;

  /// The key that lines up with a query.
  __device__ int own_key(int query) const { return query - queries.end + keys.end; }
};

/// One step of a walk: a tile of queries of one head, and a tile of their segment's keys.
struct Step {
  Segment segment;
  Tokens queries;
  Tokens keys;
  int head;
  int key_head;
  int slice;

  /// The position of the first query minus that of the first key.
  __device__ int lead() const { return segment.own_key(queries.first) - keys.first; }
  __device__ bool exists() const { return queries.count() > 0 && keys.count() > 0; }

  __device__ Step with_next_keys() const {
    return {segment, queries, keys.after_tile(), head, key_head, slice};
  }
};

struct BlockTask {
  int slot;  ///< In the list of tiles.
  int segment;
  Tokens tokens;  ///< From its tile to the end of the segment; none for a spare block.
  int head;
  int slice;
};

/// Assigns blocks to tiles. Segment s starts at slot offsets[s] / 64 + s of a list of tiles, which
/// leaves room for all its tiles and wastes at most one slot.
struct BlockPlan {
  const int64_t* offsets;
  int segments;
  int slots;
  int heads;
  int slices;

  BlockPlan(const Segments& owned, Shape shape, int64_t head_size, int tile_width)
      : offsets(owned.offsets.data<int64_t>()),
        segments(static_cast<int>(owned.count())),
        slots(static_cast<int>(shape.rows / kTile + segments)),
        heads(static_cast<int>(shape.columns / head_size)),
        slices(static_cast<int>(divide_up(head_size, tile_width))) {}

  template <class SharedLayout>
  Grid grid() const {
    static_assert(sizeof(SharedLayout) <= kMaxSharedBytes);
    return {int64_t{slots} * heads * slices, kTileThreads, sizeof(SharedLayout)};
  }

  /// The longest walks should start first: those of late queries, and of early keys.
  template <int kWidth>
  __device__ BlockTask task(bool late_first) const {
    const unsigned thread = threadIdx.x;
    __builtin_assume(thread < kTileThreads);  // Divisions of it are then shifts.
    const int block = static_cast<int>(blockIdx.x);
    const int parts = kHasSlices<kWidth> ? slices : 1;
    const int order = block / (heads * parts);
    const int slot = late_first ? slots - 1 - order : order;
    int segment = 0;
    for (int past = segments; past - segment > 1;) {
      const int middle = (segment + past) / 2;
      (first_slot(middle) <= slot ? segment : past) = middle;
    }
    Tokens tokens = Tokens::of_segment(offsets, segment);
    tokens.first += (slot - first_slot(segment)) * kTile;
    return {slot, segment, tokens, block / parts % heads, block % parts};
  }

  __device__ int first_slot(int segment) const {
    return static_cast<int>(offsets[segment]) / kTile + segment;
  }
};

/// One bit for each query and key of a pair of tiles: whether dropout keeps that weight.
using KeptBits = uint32_t[kTile][kTile / 32];

class TileDropout {
 public:
  TileDropout(const DropoutMask& dropout, AttentionMask mask, int64_t first_key_position)
      : draw_(dropout),
        origins_(dropout ? dropout.origins.data<int64_t>() : nullptr),
        scale_(draw_.scale()),
        keys_continue_sample_(mask.is_causal),
        first_key_position_(first_key_position) {}

  __device__ explicit operator bool() const { return origins_ != nullptr; }

  /// Each thread draws one word. A segment's tokens follow each other in their sample.
  __device__ __forceinline__ void draw(KeptBits& kept, const Step& step) const {
    const int thread = thread_in_loop();
    const int query = thread / 2;
    const int word = thread % 2;
    if (!*this || query >= step.queries.count()) return;
    const int64_t* origin = origin_of(step.queries.first + query);
    const int64_t start =
        keys_continue_sample_ ? origin_of(step.segment.queries.first)[1] : first_key_position_;
    const uint64_t key_position = start + (step.keys.first - step.segment.keys.first + 32 * word);
    // The 32 keys may start inside a group of the draw, and then reach into a fifth.
    const int skipped = static_cast<int>(key_position % kGroup);
    uint64_t bits = 0;
#pragma unroll 1
    for (int first = 0; first < 32 + skipped; first += kGroup) {
      const auto group = static_cast<int64_t>((key_position + first) / kGroup);
      bits |= uint64_t{draw_.survivors(origin[0], origin[1], step.head, group)} << first;
    }
    kept[query][word] = static_cast<uint32_t>(bits >> skipped);
  }

  /// For an element of a result whose rows are keys if kOwnsKeys, and otherwise queries. The shifts
  /// are split so that the part which differs between a thread's elements is a constant.
  template <bool kOwnsKeys>
  __device__ __forceinline__ float factor(const KeptBits& kept, FragmentIndex element) const {
    const uint32_t bit =
        kOwnsKeys ? kept[element.column()][element.thread / kWarp / 2] & (1U << element.row() % 32)
                  : (kept[element.row()][element.offset() / 32] >>
                     FragmentIndex{0, 0, element.thread}.column()) &
                        (1U << element.offset() % 32);
    return bit != 0 ? scale_ : 0;
  }

 private:
  __device__ const int64_t* origin_of(int64_t token) const { return origins_ + 2 * token; }

  DropoutDraw draw_;
  const int64_t* origins_;
  float scale_;
  bool keys_continue_sample_;
  int64_t first_key_position_;
};

/// A value for each diagonal of a pair of tiles, and so for each thread but the last.
using Diagonals = float[kTileThreads];

__device__ inline int diagonal_of(int query, int key) { return key - query + kTile - 1; }

/// The row of the relative bias that belongs to a diagonal.
__device__ inline int64_t bias_row(int64_t rows, const Step& step, int diagonal) {
  return clamped<int64_t>(rows / 2 + diagonal - diagonal_of(0, 0) - step.lead(), 0, rows - 1);
}

/// What a step needs besides its tiles. It is written after the step's first barrier, and read
/// after its second.
struct StepExtras {
  KeptBits kept;
  Diagonals biases;  ///< Divided by the scale, so that they can be added to q · k.
};

/// One head of the block's own tokens, and of the other tokens of a step.
template <class T>
struct Heads {
  Matrix<T> own;
  Matrix<T> other;
};

template <class T>
struct AttentionView {
  Matrix<T> q, k, v, out;
  Matrix<float> lse;
  Matrix<float> bias;
  const int64_t* query_offsets;
  const int64_t* key_offsets;
  int head_size;
  int heads_per_key;
  bool is_causal;
  int window;  ///< 0 for none.
  float scale;
  TileDropout dropout;
  Alibi alibi;
  CapFunction cap;  ///< Of q · k, which has yet to be scaled.
  Matrix<float> largest_scores;

  explicit AttentionView(const AttentionOperands& operands)
      : q(matrix<T>(operands.q)),
        k(matrix<T>(operands.k)),
        v(matrix<T>(operands.v)),
        out(matrix<T>(operands.out)),
        lse(matrix<float>(operands.lse)),
        bias(matrix<float>(operands.relative_bias)),
        query_offsets(operands.query_segments.offsets.data<int64_t>()),
        key_offsets(operands.key_segments.offsets.data<int64_t>()),
        head_size(static_cast<int>(operands.head_size)),
        heads_per_key(static_cast<int>(operands.heads() / operands.key_value_heads())),
        is_causal(operands.mask.is_causal),
        window(operands.mask.window < k.rows ? static_cast<int>(operands.mask.window) : 0),
        scale(operands.scale),
        dropout(operands.dropout, operands.mask, operands.first_key_position),
        alibi(operands.alibi),
        cap(operands.cap / operands.scale),
        largest_scores(matrix<float>(operands.largest_scores)) {}

  __device__ Segment segment(int number) const {
    return {Tokens::of_segment(query_offsets, number), Tokens::of_segment(key_offsets, number)};
  }

  /// For a block that owns queries. Each of them sees some key of this step.
  __device__ Step first_step_of_queries(const BlockTask& task) const {
    const Segment all = segment(task.segment);
    Tokens keys = all.keys;
    const int own = all.own_key(task.tokens.first);
    if (is_causal) keys.end = smaller(keys.end, own + kTile);
    if (window > 0) keys.first = larger(keys.first, own - window + 1);
    return {all, task.tokens, keys, task.head, task.head / heads_per_key, task.slice};
  }

  /// With a causal mask, the queries and keys must be the same tokens.
  __device__ Tokens queries_seeing(const Segment& all, Tokens keys) const {
    if (!is_causal) return all.queries;
    return {keys.first,
            keys.first + (window > 0 ? smaller(keys.count(), kTile + window - 1) : keys.count())};
  }

  __device__ __forceinline__ void write_extras(StepExtras& extras, const Step& step) const {
    dropout.draw(extras.kept, step);
    const int diagonal = thread_in_loop();
    if (bias) {
      extras.biases[diagonal] = bias.at(bias_row(bias.rows, step, diagonal), step.head) / scale;
    } else if (alibi) {
      const int lead = step.lead() + diagonal_of(0, 0) - diagonal;
      extras.biases[diagonal] = -alibi.slope(step.head) * alibi.distance(lead) / scale;
    }
  }

  /// Adds the biases to q · k, caps it, and sets masked scores to -infinity. The rows are keys if
  /// kOwnsKeys, and otherwise queries. Rows past the last token are left undefined.
  template <bool kOwnsKeys>
  __device__ __forceinline__ void bias_and_mask(SquareSums& scores, const Step& step,
                                                const StepExtras& extras) const {
    const auto query = [](FragmentIndex element) {
      return kOwnsKeys ? element.column() : element.row();
    };
    const auto key = [](FragmentIndex element) {
      return kOwnsKeys ? element.row() : element.column();
    };
    if (bias || alibi) {
      for_each_element([&](FragmentIndex element) {
        scores[element] += extras.biases[diagonal_of(query(element), key(element))];
      });
    }
    if (cap)
      for_each_element([&](FragmentIndex element) { scores[element] = cap(scores[element]); });
    // A query sees those of the tile's keys for which key - query lies between these two.
    const int least = window > 0 ? step.lead() - window + 1 : -kTile;
    const int most = is_causal ? step.lead() : kTile;
    const int keys = step.keys.count();
    if (least <= 1 - kTile && most >= kTile - 1 && keys >= kTile) return;
    const int first_column = FragmentIndex{0, 0, thread_in_loop()}.column();
    for_each_element([&](FragmentIndex element) {
      const int row = element.row();
      const int first = kOwnsKeys ? row - most : row + least;
      const int last = kOwnsKeys ? row - least : smaller(row + most, keys - 1);
      if (element.offset() < first - first_column || element.offset() > last - first_column)
        scores[element] = -INFINITY;
    });
  }

  /// Some tokens' channels of one head.
  __device__ Matrix<T> part(const Matrix<T>& all, Tokens tokens, int head) const {
    return all.row_range(tokens.first, tokens.count())
        .column_range(int64_t{head} * head_size, head_size);
  }

  template <bool kOwnsKeys>
  __device__ Heads<T> heads(const Matrix<T>& by_query, const Matrix<T>& by_key,
                            const Step& step) const {
    const Matrix<T> queries = part(by_query, step.queries, step.head);
    const Matrix<T> keys = part(by_key, step.keys, step.key_head);
    return kOwnsKeys ? Heads<T>{keys, queries} : Heads<T>{queries, keys};
  }
};

/// A head's channels from the start of a slice on.
template <class T>
__device__ Matrix<T> from_slice(const Matrix<T>& head, int slice) {
  const int first = slice * kTile;
  return head.column_range(first, static_cast<int>(head.columns) - first);
}

/// The operands of dot products between the block's own tokens and those of another tile. The
/// block's slice comes last, so `other` is left holding it. A head of one slice keeps `own` for the
/// whole walk.
template <class T, int kWidth>
struct TilePair {
  Tile<T, kWidth> own;
  Tile<T, kWidth> other;

  /// Before a walk's first start_load().
  __device__ __forceinline__ void start_walk(const Heads<T>& heads) {
    if (slices_of(heads) == 1) own.start_load(heads.own);
  }

  /// Starts on a step's first slice. No thread may still be reading the tiles.
  __device__ __forceinline__ void start_load(const Heads<T>& heads, const Step& step) {
    start_slice(heads, slice_after(step.slice, heads));
  }

  /// own · otherᵀ over all channels, once the first slice has arrived.
  __device__ __forceinline__ SquareSums dot_products(const Heads<T>& heads, const Step& step) {
    SquareSums sums;
    for (int slice = slice_after(step.slice, heads);;) {
      accumulate_gemm_transposed(sums, own, other);
      if (!kHasSlices<kWidth> || slice == step.slice) return sums;
      slice = slice_after(slice, heads);
      __syncthreads();
      start_slice(heads, slice);
      finish_loads();
    }
  }

 private:
  __device__ static int slices_of(const Heads<T>& heads) {
    return kHasSlices<kWidth> ? (static_cast<int>(heads.own.columns) + kTile - 1) / kTile : 1;
  }

  __device__ static int slice_after(int slice, const Heads<T>& heads) {
    return slice + 1 < slices_of(heads) ? slice + 1 : 0;
  }

  __device__ __forceinline__ void start_slice(const Heads<T>& heads, int slice) {
    if (slices_of(heads) > 1) own.start_load(from_slice(heads.own, slice));
    other.start_load(from_slice(heads.other, slice));
  }
};

void attend_in_tiles(GpuDevice& device, const AttentionOperands& operands);

/// Recomputes the scores twice, once for q's gradient and once for those of k and v, so that each
/// result has one writer and needs no atomics.
void attend_backward_in_tiles(GpuDevice& device, const AttentionBackward& kernel);

}  // namespace megalith::gpu
