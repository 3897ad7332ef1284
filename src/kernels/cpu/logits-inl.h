// What the losses do with a row of logits. Highway includes this file once for each instruction
// set.
#if defined(MEGALITH_LOGITS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_LOGITS_INL
#undef MEGALITH_LOGITS_INL
#else
#define MEGALITH_LOGITS_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

inline float largest_of(const Row& logits) {
  Floats largest = splat(logits.get(0));
  for (int64_t i = 0; i < logits.size(); i += kLanes) {
    largest = hn::Max(largest, logits.inside(i, logits.load(i), largest));
  }
  return max_of(largest);
}

inline void clear(const Row& row) {
  for (int64_t i = 0; i < row.size(); i += kLanes) row.store(i, splat(0));
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
