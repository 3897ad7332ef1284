#include "ops/heads.h"

#include <numeric>

namespace megalith {

int64_t Heads::width(Projection projection) const {
  if (projection == Projection::kFused) return fused_width();
  return projection == Projection::kQueries ? query_width() : 2 * key_width();
}

HeadShare::HeadShare(const Heads& all, Share share) : all_(all) {
  const Extent queries = share.of(all.queries);
  const int64_t group = all.queries / all.key_values;
  const int64_t local_group = std::gcd(queries.count, group);
  heads = {queries.count, queries.count / local_group, all.size};
  first_query = queries.first;
  copies_key_values = local_group != group;
}

std::vector<Band> HeadShare::columns(Projection projection) const {
  std::vector<Band> bands;
  if (projection != Projection::kKeysAndValues)
    bands.push_back({{first_query * heads.size, heads.query_width()}});
  if (projection == Projection::kQueries) return bands;

  const int64_t group = all_.queries / all_.key_values;
  const int64_t heads_per_band = copies_key_values ? 1 : heads.key_values;
  const int64_t queries_per_band = heads_per_band * heads.queries / heads.key_values;
  const int64_t keys = all_.width(projection) - 2 * all_.key_width();
  for (const int64_t start : {keys, keys + all_.key_width()}) {
    for (int64_t query = first_query; query < first_query + heads.queries;
         query += queries_per_band) {
      bands.push_back(
          {{start + query / group * heads.size, heads_per_band * heads.size}, query % group != 0});
    }
  }
  return bands;
}

}  // namespace megalith
