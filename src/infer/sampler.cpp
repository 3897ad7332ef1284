// Sampling with temperature, top-k and top-p.
#include "infer/generate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "base/error.h"
#include "base/hash.h"

namespace megalith {
namespace {

struct Candidate {
  int32_t id;
  double weight;  ///< In proportion to its probability.
};

/// The lowest logit that top-k keeps.
float top_k_floor(std::span<const float> logits, int64_t top_k) {
  if (top_k == 0 || top_k >= std::ssize(logits)) return -INFINITY;
  std::vector<float> copy(logits.begin(), logits.end());
  std::ranges::nth_element(copy, copy.begin() + top_k - 1, std::greater());
  return copy[top_k - 1];
}

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The first candidate with which the weights add up to `share` of their total.
size_t reach(std::span<const Candidate> candidates, double share) {
  const double goal = share * total_weight(candidates);
  double sum = 0;
  for (size_t i = 0; i + 1 < candidates.size(); ++i) {
    sum += candidates[i].weight;
    if (sum >= goal) return i;
  }
  return candidates.size() - 1;
}

/// In (0, 1], with enough bits for the rarest tokens of a large vocabulary.
double uniform(int64_t seed, int64_t draw) {
  const RandomBits bits = random_bits(random_stream(seed, "sampling"), 0, draw);
  const uint64_t word = uint64_t{bits.words[0]} << 32 | bits.words[1];
  return static_cast<double>((word >> 11) + 1) * 0x1p-53;
}

}  // namespace

int32_t sample(std::span<const float> logits, const SamplingSettings& settings, int64_t draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail("the model's logits are not finite: its weights are broken, or overflow under --fp16");
  }
  const auto best = std::ranges::max_element(logits);
  if (settings.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  const float floor = top_k_floor(logits, settings.top_k);
  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < floor) continue;
    candidates.push_back({id, std::exp((double{logits[id]} - *best) / settings.temperature)});
  }
  if (settings.top_p < 1) {
    std::ranges::sort(candidates, std::less(),
                      [](const Candidate& one) { return std::pair(-one.weight, one.id); });
    candidates.resize(reach(candidates, settings.top_p) + 1);
  }
  return candidates[reach(candidates, uniform(settings.seed, draw))].id;
}

}  // namespace megalith
