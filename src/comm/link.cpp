#include "comm/link.h"

#include <array>

namespace megalith {

const char* operation_of(Collective kind) {
  constexpr std::array kNames = {"all_reduce", "all_gather", "reduce_scatter",
                                 "all_to_all", "send",       "recv"};
  return kNames.at(static_cast<size_t>(kind));
}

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
