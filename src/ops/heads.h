// The heads of attention, and how ranks share them.
#pragma once

#include <vector>

#include "params/placement.h"

namespace megalith {

/// Self-attention has one projection, whose columns are all the queries, then all the keys, then
/// all the values. Cross-attention has the same columns in two.
enum class Projection { kFused, kQueries, kKeysAndValues };

struct Heads {
  int64_t queries = 0;
  int64_t key_values = 0;
  int64_t size = 0;

  int64_t query_width() const { return queries * size; }
  int64_t key_width() const { return key_values * size; }
  int64_t fused_width() const { return query_width() + 2 * key_width(); }
  int64_t width(Projection projection) const;
};

/// One rank's equal run of the query heads, with the key/value heads that they use. A key/value
/// head whose queries do not all come in one such run is copied for each run.
struct HeadShare {
  HeadShare(const Heads& all, Share share);

  /// Those of the whole projection, in the order of this rank's.
  std::vector<Band> columns(Projection projection) const;

  Heads heads;
  int64_t first_query = 0;
  bool copies_key_values = false;

 private:
  Heads all_;
};

}  // namespace megalith
