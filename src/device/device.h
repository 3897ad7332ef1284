// A processor with its memory and one ordered queue of work. It must outlive its tensors.
#pragma once

#include <span>
#include <string>

#include "device/arena.h"
#include "device/hardware.h"
#include "device/tensor.h"

namespace megalith {

inline constexpr bool kCudaIsBuilt = MEGALITH_CUDA;

class DryDevice;
class GemmTuner;
class Profile;

/// Where a device's memory comes from.
struct Arenas {
  std::unique_ptr<Arena> tensors;
  /// Optional. In an arena of its own, the workspace grows in place and moves no tensor.
  std::unique_ptr<Arena> workspace;
};

class Device : public TensorMemory {
 public:
  DeviceKind kind() const { return kind_; }

  /// Null for a real device.
  virtual DryDevice* as_dry() { return nullptr; }

  /// For people: "cpu (2 threads)".
  virtual std::string description() const = 0;

  /// The most memory that this device could ever give us.
  virtual int64_t capacity_bytes() const = 0;

  virtual Hardware hardware() const { return {.kind = kind_, .memory_bytes = capacity_bytes()}; }

  /// Whether it has instructions that multiply FP8.
  virtual bool has_fp8() const { return false; }

  /// Null if it has only one way to do each matrix product.
  virtual GemmTuner* gemm_tuner() { return nullptr; }

  /// A GPU tells the user, the first time, why its attention does without cuDNN.
  virtual void note_attention_fallback(const std::string& /*reason*/) {}

  /// A tensor from the arena, with undefined contents.
  Tensor empty(DType type, Shape shape);
  Tensor empty_like(const Tensor& other) { return empty(other.type(), other.shape()); }

  /// A new int64 tensor that holds `values`, `columns` to a row.
  Tensor indices(std::span<const int64_t> values, int64_t columns = 1);

  /// Scratch memory for one kernel, valid until the next call. It grows to the largest request.
  void* workspace(int64_t bytes);
  int64_t workspace_bytes() const { return workspace_.bytes(); }

  /// Takes the memory for a whole job from the system now, if this device can.
  void reserve(int64_t bytes, int64_t of_which_workspace);

  MemoryUse memory() const;

  /// Null unless it is being profiled.
  Profile* profile() const { return profile_; }

 protected:
  Device(DeviceKind kind, Arena::Reserve reserve, int64_t chunk_bytes);
  Device(DeviceKind kind, Arenas arenas);

 private:
  friend class Profile;

  DeviceKind kind_;
  Arenas arenas_;
  Tensor workspace_;
  Profile* profile_ = nullptr;
};

}  // namespace megalith
