// The heads of attention, and how ranks share them.
#pragma once

#include <vector>

#include "params/placement.h"

namespace megalith {

/// What the columns of a projection hold: all the queries, then all the keys, then all the values,
/// as far as it has them.
struct Projection {
  bool queries = false;
  bool keys = false;
  bool values = false;
};

inline constexpr Projection kQkv{true, true, true};
inline constexpr Projection kQ{.queries = true};
inline constexpr Projection kKv{.keys = true, .values = true};
inline constexpr Projection kK{.keys = true};
inline constexpr Projection kV{.values = true};

struct Heads {
  int64_t queries = 0;
  int64_t key_values = 0;  ///< Fewer in grouped-query attention.
  int64_t size = 0;

  int64_t query_width() const { return queries * size; }
  int64_t key_width() const { return key_values * size; }
  int64_t width(Projection of) const {
    return (of.queries ? query_width() : 0) + (of.keys ? key_width() : 0) +
           (of.values ? key_width() : 0);
  }
};

/// One rank's equal run of the query heads, with the key/value heads that they use. A key/value
/// head whose queries do not all fall in one such run is replicated for each run.
struct HeadShard {
  HeadShard(const Heads& all, Share share);

  /// This rank's columns of the whole projection, in its own order.
  std::vector<Band> columns(Projection projection) const;

  Heads heads;
  int64_t first_query = 0;
  bool copies_key_values = false;

 private:
  Heads all_;
};

}  // namespace megalith
