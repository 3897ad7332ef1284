// Small tensors to and from host vectors.
#pragma once

#include <vector>

#include "device/device.h"

namespace megalith {

inline Tensor tensor_of(Device& device, const std::vector<float>& values, Shape shape,
                        DType type = DType::kF32) {
  Tensor tensor = device.empty(type, shape);
  std::vector<char> bytes(tensor.bytes());
  narrow(values.data(), bytes.data(), type, tensor.size());
  device.upload(bytes.data(), tensor);
  return tensor;
}

inline std::vector<float> values_of(Device& device, const Tensor& tensor) {
  std::vector<char> bytes(tensor.bytes());
  device.download(tensor, bytes.data());
  std::vector<float> values(tensor.size());
  widen(bytes.data(), tensor.type(), values.data(), tensor.size());
  return values;
}

}  // namespace megalith
