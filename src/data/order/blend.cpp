#include "data/order/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace megalith {

Blend::Blend(const std::vector<double>& shares, std::vector<int64_t> draws)
    : draws_(std::move(draws)) {
  for (const double share : shares) {
    parts_.push_back(std::llround(std::max(share, kSmallestShare) * 0x1p52));
    total_ += parts_.back();
  }
  margin_ = total_ / std::max<int64_t>(2 * std::ssize(shares) - 2, 2);
  restart();
}

void Blend::restart() {
  time_ = std::reduce(draws_.begin(), draws_.end());
  waiting_ = {};
  open_ = {};
  for (size_t corpus = 0; corpus < parts_.size(); ++corpus) wait_for_next_draw(corpus);
}

void Blend::wait_for_next_draw(size_t corpus) {
  const Wide owed = Wide{draws_[corpus]} * total_ + margin_;
  waiting_.emplace((owed + parts_[corpus] - 1) / parts_[corpus], corpus);
}

size_t Blend::next() {
  ++time_;
  // Together the corpora are now one sample behind, so at least one is behind by the margin.
  for (; !waiting_.empty() && waiting_.top().first <= time_; waiting_.pop()) {
    const size_t corpus = waiting_.top().second;
    open_.emplace((Wide{draws_[corpus] + 1} * total_ - margin_) / parts_[corpus], corpus);
  }
  const size_t corpus = open_.top().second;
  open_.pop();
  ++draws_[corpus];
  wait_for_next_draw(corpus);
  return corpus;
}

std::vector<int64_t> Blend::skip(int64_t samples) {
  std::vector<int64_t> taken = draws_;
  // The schedule has finite memory. Two runs that differ in which open draws they have taken agree
  // once all those are due, which takes at most the gap between two draws of the rarest corpus. So
  // starting from any plausible state that far before the end gives the exact result.
  const int64_t end = time_ + samples;
  const int64_t memory = total_ / std::ranges::min(parts_) + 2;
  if (samples > memory + std::ssize(parts_)) {
    for (size_t corpus = 0; corpus < parts_.size(); ++corpus) {
      draws_[corpus] = static_cast<int64_t>(Wide{end - memory} * parts_[corpus] / total_);
    }
    restart();
  }
  while (time_ < end) next();
  std::ranges::transform(draws_, taken, taken.begin(), std::minus());
  return taken;
}

}  // namespace megalith
