// Which blocks have a mixture of experts in place of their MLP, and how its tokens are routed.
#pragma once

#include <cstdint>
#include <vector>

namespace megalith {

struct ExpertSettings {
  std::vector<int64_t> counts;  ///< For each block, where 1 is a plain MLP; or empty for all plain.
};

}  // namespace megalith
