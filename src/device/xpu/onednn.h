// oneDNN, for what it fuses: GEMMs with a bias or a residual, and attention.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>

#include "device/xpu/xpu_gemm.h"

namespace megalith {

class XpuDevice;

/// oneDNN's GPU kernels assume that every operand starts on such a boundary.
inline bool is_aligned_for_onednn(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 64 == 0;
}

/// out = softmax(scale * q · kᵀ + mask) · v, or its backward pass.
struct OnednnAttention {
  enum Role {
    kQ,
    kK,
    kV,
    kScale,
    kMask,
    kLse,
    kOut,
    kOutGradient,
    kOutDots,  ///< Of each query's output with its gradient.
    kQGradient,
    kKGradient,
    kVGradient,
    kRoles
  };

  /// Two dimensions of batches, and a matrix. A dimension of size 1 is broadcast.
  struct Layout {
    DType type = DType::kF32;
    std::array<int64_t, 4> sizes = {};
    std::array<int64_t, 4> strides = {};

    auto operator<=>(const Layout&) const = default;
  };

  /// What a compiled graph depends on.
  struct Form {
    bool is_backward = false;
    std::array<Layout, kRoles> layouts;

    auto operator<=>(const Form&) const = default;
  };

  Form form;
  std::array<void*, kRoles> data = {};
};

class Onednn {
 public:
  virtual ~Onednn() = default;

  /// Also adds a bias and a residual, either of which may be absent. Returns false, with nothing
  /// queued, if oneDNN has no fast kernel for that. The workspace has kGemmWorkspaceBytes.
  virtual bool try_multiply(const XpuGemm& gemm, const Tensor& bias, const Tensor& residual,
                            void* workspace) = 0;

  /// Compiles the graph for calls of this form. Returns oneDNN's refusal, or an empty string.
  virtual std::string prepare(const OnednnAttention::Form& form) = 0;

  /// What does not fit into `scratch` is taken from the device's arena.
  virtual void run(const OnednnAttention& call, std::span<std::byte> scratch) = 0;
};

/// "oneDNN 3.9.1"
std::string onednn_version();

std::unique_ptr<Onednn> open_onednn(XpuDevice& device);

}  // namespace megalith
