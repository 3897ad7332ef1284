// What NVIDIA's libraries are given to work in. A dry device must count the same in any build, so
// this needs no vendor header.
#pragma once

#include "base/integers.h"

namespace megalith {

/// What NVIDIA recommends for Hopper.
inline constexpr int64_t kCublasWorkspaceBytes = 32 * kMiB;

/// cuDNN's repeatable backward pass may fill a sixteenth of the card with scores. A share of what
/// is free would make the choice of a kernel, and so the bits, differ from run to run.
constexpr int64_t most_cudnn_score_bytes(int64_t card_bytes) { return card_bytes / 16; }

}  // namespace megalith
