// Which blocks have a mixture of experts in place of their MLP, and how its tokens are routed.
#pragma once

#include <cstdint>
#include <vector>

#include "base/json.h"

namespace megalith {

struct ExpertSettings {
  std::vector<int64_t> counts;  ///< For each block, where 1 is a plain MLP; or empty for all plain.
  int64_t top_k = 1;            ///< The experts that each token chooses.
  bool is_dropless = false;     ///< Mixtral's routing in place of DeepSpeed's.
  bool is_residual = false;     ///< A plain MLP beside the experts, and a learned blend of the two.

  // A trained model can go on with other values of these.
  double balance_weight = 0.1;  ///< Of the sum of the blocks' balance losses.
  bool drops_tokens = true;     ///< From here on, for DeepSpeed's routing alone.
  bool draws_second = true;     ///< Whether the second choice is made with noise.
  double training_capacity = 1;
  double evaluation_capacity = 1;
  int64_t least_capacity = 4;

  bool any() const { return !counts.empty(); }
  bool has_capacity() const { return !is_dropless && drops_tokens; }
  int64_t count_in(int64_t block) const { return any() ? counts.at(block) : 1; }

  /// The counts of the blocks that have experts.
  std::vector<int64_t> mixtures() const;

  /// The experts of all blocks before this one.
  int64_t count_before(int64_t block) const;

  /// The MLPs through which a token passes in a block, unless it is dropped.
  int64_t active_mlps(int64_t block) const {
    return count_in(block) == 1 ? 1 : top_k + (is_residual ? 1 : 0);
  }

  /// Refuses what no model of so many blocks can have, in the words of the flags.
  void check(int64_t blocks) const;

  bool operator==(const ExpertSettings&) const = default;
};

/// In the forms that nlohmann's library looks for.
void to_json(Json& json, const ExpertSettings& settings);
void from_json(const Json& json, ExpertSettings& settings);

}  // namespace megalith
