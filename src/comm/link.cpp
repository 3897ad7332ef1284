#include "comm/link.h"

namespace megalith {

std::vector<Route> routes_among(int size) {
  if (size == 1) return {};
  std::vector<Route> routes = {{2, 0, size - 1}, {2, size - 1, 0}};
  // Every other pair first, so that routes which are opened in this order need not queue up.
  for (const int first : {0, 1}) {
    for (int rank = first; rank < size; rank += 2) {
      const int next = (rank + 1) % size;
      routes.insert(routes.end(), {{0, rank, next}, {1, next, rank}});
    }
  }
  return routes;
}

}  // namespace megalith
