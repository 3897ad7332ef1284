#include "infer/sampler.h"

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
  std::vector<float> largest(top_k);
  std::ranges::partial_sort_copy(logits, largest, std::greater());
  return largest.back();
}

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The first candidate with which the weights add up to `goal`.
size_t reach(std::span<const Candidate> candidates, double goal) {
  double sum = 0;
  for (size_t i = 0; i + 1 < candidates.size(); ++i) {
    sum += candidates[i].weight;
    if (sum >= goal) return i;
  }
  return candidates.size() - 1;
}

/// Those below the floor have less than 1 - p together, so only the others need sorting. The best
/// has the weight 1.
void keep_top_p(std::vector<Candidate>& candidates, double top_p) {
  const double total = total_weight(candidates);
  const double floor = std::min((1 - top_p) * total / static_cast<double>(candidates.size()), 1.0);
  std::erase_if(candidates, [&](const Candidate& one) { return one.weight < floor; });
  std::ranges::sort(candidates, std::less(),
                    [](const Candidate& one) { return std::pair(-one.weight, one.id); });
  candidates.resize(reach(candidates, top_p * total) + 1);
}

/// In (0, 1], with enough bits for the rarest tokens of a large vocabulary.
double uniform(int64_t seed, int64_t draw) {
  const RandomBits bits = random_bits(random_stream(seed, "sampling"), 0, draw);
  const uint64_t word = uint64_t{bits.words[0]} << 32 | bits.words[1];
  return static_cast<double>((word >> 11) + 1) * 0x1p-53;
}

}  // namespace

void penalize_repetition(std::span<float> logits, std::span<const int32_t> earlier,
                         double penalty) {
  if (penalty == 1) return;
  const auto factor = static_cast<float>(penalty);
  std::vector<bool> is_done(logits.size());
  for (const int32_t id : earlier) {
    if (!is_done[id]) logits[id] = logits[id] < 0 ? logits[id] * factor : logits[id] / factor;
    is_done[id] = true;
  }
}

int32_t sample(std::span<const float> logits, const SamplingSettings& settings, int64_t draw) {
  int32_t best = 0;
  float largest = logits[0];
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (!std::isfinite(logits[id]))
      fail("the model's logits are not finite: its weights are broken, or overflow under --fp16");
    if (logits[id] > largest) [[unlikely]] {
      best = id;
      largest = logits[id];
    }
  }
  if (settings.temperature == 0) return best;

  const float floor = top_k_floor(logits, settings.top_k);
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < floor) continue;
    candidates.push_back({id, std::exp((double{logits[id]} - largest) / settings.temperature)});
  }
  if (settings.top_p < 1) keep_top_p(candidates, settings.top_p);
  return candidates[reach(candidates, uniform(settings.seed, draw) * total_weight(candidates))].id;
}

}  // namespace megalith
