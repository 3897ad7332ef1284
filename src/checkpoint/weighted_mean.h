// The weighted mean of the tensors of several sources. It is computed band by band while a
// checkpoint's writer downloads it, so its memory does not grow with the model.
#pragma once

#include <map>
#include <vector>

#include "checkpoint/tensor_source.h"
#include "device/dry_device.h"

namespace megalith {

struct WeightedSource {
  TensorSource tensors;
  double weight = 0;
};

class WeightedMean final : public TensorMemory {
 public:
  /// The weights add up to 1. Refuses sources whose tensors differ in their names or shapes.
  explicit WeightedMean(std::vector<WeightedSource> sources);

  /// Whole and fp32. Their addresses only identify them.
  const std::vector<PlacedTensor>& tensors() const { return tensors_; }

  void upload(const void* from, const Tensor& to) override;

  /// Of whole rows of one of tensors(). The sum is in fp64, and is rounded once.
  void download(const Tensor& from, void* to) override;

 private:
  std::vector<WeightedSource> sources_;
  DryDevice addresses_{{}};
  std::vector<PlacedTensor> tensors_;
  std::map<const float*, size_t> by_address_;
};

}  // namespace megalith
