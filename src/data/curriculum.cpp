#include "data/curriculum.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>
#include <utility>

#include "base/integers.h"
#include "data/batch.h"

namespace megalith {
namespace {

int64_t offset_in_sample(const HostBatch& batch, int64_t token) {
  return batch.origins[2 * token + 1];
}

void truncate_samples(HostBatch& batch, int64_t length) {
  int64_t kept = 0;
  int64_t token = 0;
  for (int64_t& end : std::span(batch.offsets).subspan(1)) {
    for (; token < end; ++token) {
      if (offset_in_sample(batch, token) >= length) continue;
      for (auto* values : {&batch.tokens, &batch.positions, &batch.labels, &batch.token_types}) {
        if (!values->empty()) (*values)[kept] = (*values)[token];
      }
      for (const int64_t part : {0, 1})
        batch.origins[2 * kept + part] = batch.origins[2 * token + part];
      ++kept;
    }
    end = kept;
  }
  batch.offsets.erase(std::ranges::unique(batch.offsets).begin(), batch.offsets.end());
  for (auto* values : {&batch.tokens, &batch.positions, &batch.labels, &batch.token_types}) {
    if (!values->empty()) values->resize(kept);
  }
  batch.origins.resize(2 * kept);
  batch.targets = kept - std::ranges::count(batch.labels, kNoLabel);
}

void reshape_samples(HostBatch& batch, int64_t length) {
  for (int64_t token = 0; token < std::ssize(batch.tokens); ++token) {
    const int64_t place = offset_in_sample(batch, token) % length;
    batch.positions[token] = std::min(batch.positions[token], place);
    if (place == 0) batch.offsets.push_back(token);
  }
  std::ranges::sort(batch.offsets);
  batch.offsets.erase(std::ranges::unique(batch.offsets).begin(), batch.offsets.end());
}

/// The index of the iteration's entry in the discrete schedule, where a length may occur twice.
int64_t phase_at(const Curriculum& curriculum, int64_t iteration) {
  const std::vector<int64_t>& ends = curriculum.last_iterations;
  return std::ranges::lower_bound(ends, iteration) - ends.begin();
}

}  // namespace

int64_t Curriculum::length_at(int64_t iteration) const {
  if (!lengths.empty()) return std::min(lengths[phase_at(*this, iteration)], seq_length);
  if (shortest == longest) return std::min(longest, seq_length);
  // In DeepSpeed's floating point, so that the same iterations have the same lengths.
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double done = std::pow(real(iteration) / real(iterations), 1 / root_degree);
  const double exact = done * real(longest - shortest) + real(shortest);
  const auto length = static_cast<int64_t>(std::min(exact, real(longest + multiple)));
  return std::min({length - length % multiple, longest, seq_length});
}

int64_t Curriculum::iterations_for(int64_t tokens, int64_t done) const {
  const auto state_at = [&](int64_t iteration) {
    return std::pair(phase_at(*this, iteration), tokens_at(iteration));
  };
  int64_t next = done + 1;
  while (tokens > 0) {
    const auto state = state_at(next);
    const auto enough = std::views::iota(int64_t{0}, divide_up(tokens, state.second));
    const auto is_alike = [&](int64_t i) { return state_at(next + i) == state; };
    const auto count =
        static_cast<int64_t>(std::ranges::partition_point(enough, is_alike) - enough.begin());
    tokens -= count * state.second;
    next += count;
  }
  return next - 1 - done;
}

void Curriculum::apply(int64_t iteration, HostBatch& batch) const {
  const int64_t length = length_at(iteration);
  if (length == seq_length) return;
  (method == Method::kTruncate ? truncate_samples : reshape_samples)(batch, length);
}

}  // namespace megalith
