#include "kernels/route.h"

#include <algorithm>

#include "base/integers.h"
#include "device/cpu/cpu_device.h"
#include "kernels/route_tokens.h"

namespace megalith {
namespace {

template <class Body>
void for_tokens(CpuDevice& device, int64_t tokens, const Body& body) {
  constexpr int64_t kStep = 256;
  device.run_tasks(divide_up(tokens, kStep), 0, [&](int64_t task, float*) {
    const int64_t end = std::min(tokens, (task + 1) * kStep);
    for (int64_t token = task * kStep; token < end; ++token) body(token);
  });
}

}  // namespace

void RouterTopK::run(CpuDevice& device) const {
  for_tokens(device, logits.rows(), per_token::TopK(*this));
}

void RouterZLoss::run(CpuDevice& device) const {
  for_tokens(device, logits.rows(), per_token::ZLoss(*this));
}

void CountTokensPerExpert::run(CpuDevice& /*device*/) const {
  auto* out = counts.tensor.data<double>();
  if (!counts.adds()) std::fill_n(out, counts.tensor.size(), 0.0);
  for (int64_t token = 0; token < choices.rows(); ++token) {
    for (const int64_t expert : std::span(choices.data<int64_t>(token), choices.columns())) {
      if (expert != kDropped) ++out[expert];
    }
  }
}

void DropOverCapacity::run(CpuDevice& device) const {
  const per_token::DropKey key_of(*this);
  auto* chosen = choices.data<int64_t>();
  auto* keys = static_cast<uint64_t*>(device.workspace(workspace_bytes()));
  for (int64_t expert = 0; expert < experts; ++expert) {
    if (std::count(chosen, chosen + choices.size(), expert) <= capacity) continue;
    uint64_t* end = keys;
    for (int64_t i = 0; i < choices.size(); ++i) {
      if (chosen[i] == expert) *end++ = key_of(i);
    }
    std::nth_element(keys, keys + capacity, end);
    for (int64_t i = 0; i < choices.size(); ++i) {
      if (chosen[i] == expert && key_of(i) >= keys[capacity]) chosen[i] = kDropped;
    }
  }
}

void RouterGates::run(CpuDevice& device) const {
  for_tokens(device, gates.rows(), per_token::GatesForward(*this));
}

void RouterBackward::run(CpuDevice& device) const {
  for_tokens(device, gate_gradient.rows(), per_token::GatesBackward(*this));
}

}  // namespace megalith
