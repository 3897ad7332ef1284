// Numbered tensors in any placement, and small checkpoints of them.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "device/cpu/cpu_device.h"

namespace megalith {

inline constexpr float kPadding = -1;

/// What a local tensor holds if element i of the global one is `first + i`, and padding is
/// kPadding.
inline std::vector<float> numbered(const Placement& placement, float first = 0) {
  std::vector<float> values(placement.local.size(), kPadding);
  for (const auto& [global, local, is_copy] : placement.pieces) {
    for (int64_t i = 0; i < global.shape.rows; ++i) {
      for (int64_t j = 0; j < global.shape.columns; ++j) {
        values[(local.row + i) * placement.local.columns + local.column + j] =
            first + (global.row + i) * placement.global.columns + global.column + j;
      }
    }
  }
  return values;
}

class CheckpointFixture {
 protected:
  PlacedTensor place(const std::string& name, const Placement& placement,
                     const std::vector<float>& values, DType type = DType::kF32) {
    const Tensor local = device.empty(type, placement.local);
    narrow(values.data(), local.data(), type, local.size());
    return {name, placement, local};
  }

  /// What loading gives a tensor that held only kPadding.
  std::vector<float> loaded(const TensorSource& source, const std::string& name,
                            const Placement& placement, DType type = DType::kF32) {
    std::vector<float> values(placement.local.size(), kPadding);
    const PlacedTensor tensor = place(name, placement, values, type);
    load_tensors(device, source, {&tensor, 1});
    widen(tensor.local.data(), type, values.data(), tensor.local.size());
    return values;
  }

  CheckpointContents contents(int64_t iteration) const {
    return {iteration, model, training, &tokenizer, weights, optimizer_state};
  }

  mutable World world;
  CpuDevice device{1};
  const Placement padded = Placement::rows({5, 6}, {{{0, 5}}}, 4);
  Json model = {{"layers", 1}, {"hidden", 6}};
  Json training = {{"rate", 0.1 + 0.2}, {"tokens", int64_t{1} << 60}};
  TokenizerFiles tokenizer{"Kind", {{"tokenizer.model", std::string("a\0\xff", 3)}, {"empty", ""}}};
  std::vector<PlacedTensor> weights = {place("w", padded, numbered(padded))};
  std::vector<PlacedTensor> optimizer_state = {place("w.moment", padded, numbered(padded, 100))};
};

}  // namespace megalith
