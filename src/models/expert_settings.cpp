#include "models/expert_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_values.h"

namespace megalith {
namespace {

constexpr int64_t kMostExperts = 1 << 12;

/// Calls `field(key, value)` for everything that is stored, for both directions.
template <class Settings, class Field>
void for_fields(Settings& settings, const Field& field) {
  field("counts", settings.counts);
  if (!settings.any()) return;
  field("top_k", settings.top_k);
  field("dropless", settings.is_dropless);
  field("residual", settings.is_residual);
  field("balance_weight", settings.balance_weight);
  if (settings.is_dropless) return;
  field("drops_tokens", settings.drops_tokens);
  field("draws_second", settings.draws_second);
  field("training_capacity", settings.training_capacity);
  field("evaluation_capacity", settings.evaluation_capacity);
  field("least_capacity", settings.least_capacity);
}

void check_capacity(std::string_view flag, double factor) {
  if (factor <= 0) refuse("{} must be above 0, not {}", flag, factor);
}

}  // namespace

std::vector<int64_t> ExpertSettings::mixtures() const {
  std::vector<int64_t> found = counts;
  std::erase(found, 1);
  return found;
}

int64_t ExpertSettings::count_before(int64_t block) const {
  int64_t total = 0;
  for (int64_t i = 0; i < block; ++i) total += count_in(i) > 1 ? count_in(i) : 0;
  return total;
}

void ExpertSettings::check(int64_t blocks) const {
  if (!any()) return;
  if (std::ssize(counts) != blocks || mixtures().empty()) {
    refuse("--num-experts needs a count for each of {} blocks, and one above 1", blocks);
  }
  for (const int64_t count : mixtures()) {
    if (count < 1 || count > kMostExperts) {
      refuse("--num-experts must be between 1 and {}, not {}", kMostExperts, count);
    }
    if (top_k < 1 || top_k > count) {
      refuse("--topk must be between 1 and --num-experts {}, not {}", count, top_k);
    }
  }
  if (top_k > 2 && !is_dropless) {
    refuse("--topk {} needs --moe-dropless; DeepSpeed's routing takes 1 or 2", top_k);
  }
  if (balance_weight < 0) refuse("--moe-loss-coeff must be at least 0, not {}", balance_weight);
  if (least_capacity < 0) refuse("--moe-min-capacity must be at least 0, not {}", least_capacity);
  check_capacity("--moe-train-capacity-factor", training_capacity);
  check_capacity("--moe-eval-capacity-factor", evaluation_capacity);
}

void to_json(Json& json, const ExpertSettings& settings) {
  for_fields(settings, [&](const char* key, const auto& value) { json[key] = value; });
}

void from_json(const Json& json, ExpertSettings& settings) {
  for_fields(settings, [&](const char* key, auto& value) { read_value(json.at(key), value); });
}

}  // namespace megalith
