#include "ops/attention/heads.h"

#include <numeric>

namespace megalith {

HeadShard::HeadShard(const Heads& all, Share share) : all_(all) {
  const Extent queries = share.of(all.queries);
  const int64_t group = all.queries / all.key_values;
  const int64_t local_group = std::gcd(queries.count, group);
  heads = {queries.count, queries.count / local_group, all.size};
  first_query = queries.first;
  copies_key_values = local_group != group;
}

std::vector<Band> HeadShard::columns(Projection projection) const {
  std::vector<Band> bands;
  if (projection.queries) bands.push_back({{first_query * heads.size, heads.query_width()}});

  const int64_t group = all_.queries / all_.key_values;
  const int64_t heads_per_band = copies_key_values ? 1 : heads.key_values;
  const int64_t queries_per_band = heads_per_band * heads.queries / heads.key_values;
  for (int64_t start = projection.queries ? all_.query_width() : 0; start < all_.width(projection);
       start += all_.key_width()) {
    for (int64_t query = first_query; query < first_query + heads.queries;
         query += queries_per_band) {
      bands.push_back(
          {{start + query / group * heads.size, heads_per_band * heads.size}, query % group != 0});
    }
  }
  return bands;
}

}  // namespace megalith
