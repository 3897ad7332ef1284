// Dropout. A mask is a pure function of the layer's random stream, the sample, the token's position
// in it and the feature, so it does not depend on batching, recomputation or the device.
#pragma once

#include "base/random.h"
#include "kernels/launch.h"

namespace megalith {

struct DropoutMask {
  float probability = 0;  ///< Of dropping; below 1. With 0 the other fields are not used.
  RandomStream stream;
  Tensor origins;          ///< int64 [tokens, 2]: each token's sample number and position in it.
  int64_t first_head = 0;  ///< The global number of this rank's first attention head.

  explicit operator bool() const { return probability > 0; }
  bool fits(const Tensor& x) const;
};

/// Decides which elements survive, eight at a time.
class DropoutDraw {
 public:
  static constexpr int kGroup = 8;

  explicit DropoutDraw(const DropoutMask& mask)
      : stream_(mask.stream),
        first_head_(mask.first_head),
        threshold_(static_cast<uint32_t>(std::lround(mask.probability * 0x1p16F))),
        scale_(1 / (1 - mask.probability)) {}

  /// The factors, 0 or 1 / (1 - probability), of a token's features 8 * group to 8 * group + 7. In
  /// attention the features are key positions and `head` is the query's; elsewhere `head` is 0.
  MEGALITH_HOST_DEVICE void factors(int64_t sample, int64_t position, int64_t head, int64_t group,
                                    float* out) const {
    const RandomBits bits = draws(sample, position, head, group);
    for (int i = 0; i < kGroup; ++i) out[i] = static_cast<float>(survives(bits, i)) * scale_;
  }

  /// The same as one bit for each feature, from the lowest on: whether it survives.
  MEGALITH_HOST_DEVICE uint32_t survivors(int64_t sample, int64_t position, int64_t head,
                                          int64_t group) const {
    const RandomBits bits = draws(sample, position, head, group);
    uint32_t set = 0;
    for (int i = 0; i < kGroup; ++i) set |= survives(bits, i) ? 1U << i : 0U;
    return set;
  }

  /// For vectorised code: the high half of the Philox counter, the smallest 16-bit draw that
  /// survives, and a survivor's factor.
  MEGALITH_HOST_DEVICE uint64_t sequence(int64_t sample, int64_t head) const {
    return static_cast<uint64_t>(sample) << 16 | (first_head_ + head);
  }
  uint32_t threshold() const { return threshold_; }
  float scale() const { return scale_; }

 private:
  MEGALITH_HOST_DEVICE RandomBits draws(int64_t sample, int64_t position, int64_t head,
                                        int64_t group) const {
    return random_bits(stream_, sequence(sample, head),
                       static_cast<uint64_t>(position) << 32 | group);
  }

  MEGALITH_HOST_DEVICE bool survives(const RandomBits& bits, int i) const {
    return (bits.words[i / 2] >> (i % 2 * 16) & 0xffff) >= threshold_;
  }

  RandomStream stream_;
  int64_t first_head_;
  uint32_t threshold_;
  float scale_;
};

/// out = x * factor + residual. Without a residual it is also its own backward pass.
struct Dropout {
  DropoutMask mask;
  Tensor x;         ///< [tokens, features]
  Tensor residual;  ///< Optional.
  Tensor out;       ///< May be x.
  /// Optional: the SumColumns of out. In the backward pass, that is the gradient of the bias that
  /// was added before the dropout.
  Destination bias_gradient;

  MEGALITH_KERNEL;
};

}  // namespace megalith
