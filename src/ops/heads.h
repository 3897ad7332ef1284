// The heads of attention, and how ranks share them.
#pragma once

#include <vector>

#include "params/placement.h"

namespace megalith {

/// The columns of a fused projection are all the queries, then all the keys, then all the values.
struct Heads {
  int64_t queries = 0;
  int64_t key_values = 0;
  int64_t size = 0;

  int64_t query_width() const { return queries * size; }
  int64_t key_width() const { return key_values * size; }
  int64_t fused_width() const { return query_width() + 2 * key_width(); }
};

/// One rank's equal run of the query heads, with the key/value heads that they use. A key/value
/// head whose queries do not all come in one such run is copied for each run.
struct HeadShare {
  HeadShare(const Heads& all, Share share);

  Heads heads;
  int64_t first_query = 0;
  bool copies_key_values = false;
  std::vector<Band> columns;  ///< Of the whole fused projection, in the order of this rank's.
};

}  // namespace megalith
