// What a `gpt2` config calls our activations. The first name of each is the one that is written.
#pragma once

#include <array>
#include <string_view>

#include "kernels/activation.h"

namespace megalith {

struct ActivationName {
  std::string_view name;
  Activation activation;
};

inline constexpr std::array kActivationNames = {
    ActivationName{"gelu_new", Activation::kGeluTanh},
    ActivationName{"gelu_pytorch_tanh", Activation::kGeluTanh},
    ActivationName{"gelu_python_tanh", Activation::kGeluTanh},
    ActivationName{"gelu_fast", Activation::kGeluTanh},
    ActivationName{"gelu_accurate", Activation::kGeluTanh},
    ActivationName{"gelu", Activation::kGeluErf},
    ActivationName{"gelu_python", Activation::kGeluErf},
    ActivationName{"relu2", Activation::kSquaredRelu},
};

}  // namespace megalith
