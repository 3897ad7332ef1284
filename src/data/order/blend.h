// Chooses the corpus of each sample, so that after any number of samples every corpus is less
// than one sample away from its share.
//
// This is Tijdeman's solution of the chairman assignment problem: a corpus's next draw opens when
// the corpus has fallen a margin behind, and of the open draws the one that is due first is taken.
// Megatron's rule, to take whichever is furthest behind, can stray further with many corpora.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

namespace megalith {

class Blend {
 public:
  /// The smallest share of a corpus. It bounds the work of skip().
  static constexpr double kSmallestShare = 1e-9;

  Blend() = default;

  /// `shares` add up to 1; `draws` are all zero, or the draws() of a blend with the same shares.
  Blend(const std::vector<double>& shares, std::vector<int64_t> draws);

  /// The corpus of the next sample.
  size_t next();

  /// As that many calls of next(), in about 1 / (the smallest share) steps at most. Returns how
  /// many of them chose each corpus.
  std::vector<int64_t> skip(int64_t samples);

  /// How often each corpus has been chosen.
  const std::vector<int64_t>& draws() const { return draws_; }

 private:
  using Wide = __int128;
  using Entry = std::pair<Wide, size_t>;  // A time, counted in samples, and a corpus.
  using Queue = std::priority_queue<Entry, std::vector<Entry>, std::greater<>>;

  void restart();
  void wait_for_next_draw(size_t corpus);

  // Shares are stored as integers, so that the order is exact at any length on any machine.
  std::vector<int64_t> parts_;
  int64_t total_ = 0;
  int64_t margin_ = 0;
  std::vector<int64_t> draws_;
  int64_t time_ = 0;
  Queue waiting_;  // By the time at which the draw opens.
  Queue open_;     // By the time at which it is due.
};

}  // namespace megalith
