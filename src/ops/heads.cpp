#include "ops/heads.h"

#include <numeric>

namespace megalith {

HeadShare::HeadShare(const Heads& all, Share share) {
  const Extent queries = share.of(all.queries);
  const int64_t group = all.queries / all.key_values;
  const int64_t local_group = std::gcd(queries.count, group);
  heads = {queries.count, queries.count / local_group, all.size};
  first_query = queries.first;
  copies_key_values = local_group != group;

  columns = {{{queries.first * all.size, heads.query_width()}}};
  for (const int64_t start : {all.query_width(), all.query_width() + all.key_width()}) {
    const int64_t heads_per_band = copies_key_values ? 1 : heads.key_values;
    for (int64_t query = queries.first; query < queries.end();
         query += heads_per_band * local_group) {
      columns.push_back(
          {{start + query / group * all.size, heads_per_band * all.size}, query % group != 0});
    }
  }
}

}  // namespace megalith
