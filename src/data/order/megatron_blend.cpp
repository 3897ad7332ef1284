#include "data/order/megatron_blend.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

namespace megalith {
namespace {

/// In the order of NumPy's pairwise sum.
double numpy_sum(std::span<const double> values) {
  constexpr size_t kLanes = 8;
  constexpr size_t kBlock = 128;
  if (values.size() > kBlock) {
    const size_t half = values.size() / 2 / kLanes * kLanes;
    return numpy_sum(values.first(half)) + numpy_sum(values.subspan(half));
  }
  std::array<double, kLanes> lanes{};
  const size_t in_lanes = values.size() / kLanes * kLanes;
  for (size_t i = 0; i < in_lanes; ++i) lanes[i % kLanes] += values[i];
  const double sum = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
                     ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  const auto rest = values.subspan(in_lanes);
  return std::accumulate(rest.begin(), rest.end(), sum);
}

}  // namespace

MegatronBlend::MegatronBlend(std::vector<double> weights, std::vector<int64_t> draws)
    : shares_(std::move(weights)),
      draws_(std::move(draws)),
      samples_(std::reduce(draws_.begin(), draws_.end())) {
  const double total = numpy_sum(shares_);
  for (double& share : shares_) share /= total;
  draws_.resize(shares_.size());
}

MegatronBlend::Pick MegatronBlend::next() {
  const auto time = static_cast<double>(std::max<int64_t>(samples_++, 1));
  size_t chosen = 0;
  double largest = -std::numeric_limits<double>::infinity();
  for (size_t part = 0; part < shares_.size(); ++part) {
    // Volatile, so that the product is rounded before the subtraction and not fused with it.
    const volatile double due = shares_[part] * time;
    if (const double behind = due - static_cast<double>(draws_[part]); behind > largest) {
      largest = behind;
      chosen = part;
    }
  }
  return {chosen, draws_[chosen]++};
}

void MegatronBlend::skip(int64_t samples) {
  if (shares_.size() == 1) {
    draws_[0] = samples_ += samples;
    return;
  }
  for (int64_t i = 0; i < samples; ++i) next();
}

}  // namespace megalith
