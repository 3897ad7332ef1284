// Megatron's blend: each sample comes from the part that is furthest behind its share. It is worked
// out in Megatron's floating point, which decides the ties.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace megalith {

class MegatronBlend {
 public:
  /// Item `item` of part `part`.
  struct Pick {
    size_t part = 0;
    int64_t item = 0;
  };

  /// `draws` are empty, or the draws() of a blend with the same weights.
  explicit MegatronBlend(std::vector<double> weights, std::vector<int64_t> draws = {});

  Pick next();

  /// As that many calls of next(), and as slow unless there is only one part.
  void skip(int64_t samples);

  const std::vector<int64_t>& draws() const { return draws_; }

 private:
  std::vector<double> shares_;
  std::vector<int64_t> draws_;
  int64_t samples_;
};

}  // namespace megalith
