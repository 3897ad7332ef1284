// A processor with its memory and one ordered queue of work. It must outlive its tensors.
#pragma once

#include <span>
#include <string>

#include "device/arena.h"
#include "device/hardware.h"
#include "device/tensor.h"

namespace megalith {

class CpuDevice;
class DryDevice;
class GemmTuner;
class GpuDevice;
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
  bool is_gpu() const { return kind_ != DeviceKind::kCpu; }

  /// Null for a real device.
  virtual DryDevice* as_dry() { return nullptr; }

  /// For messages: "cpu (2 threads)".
  virtual std::string description() const = 0;

  /// The device's total memory.
  virtual int64_t capacity_bytes() const = 0;

  virtual Hardware hardware() const { return {.kind = kind_, .memory_bytes = capacity_bytes()}; }

  /// Whether it has instructions that multiply FP8.
  virtual bool has_fp8() const { return false; }

  /// Null if the device has only one algorithm for each GEMM.
  virtual GemmTuner* gemm_tuner() { return nullptr; }

  /// On a GPU, tells the user once why attention does not use the vendor's library.
  virtual void note_attention_fallback(const std::string& /*reason*/) {}

  /// A tensor from the arena, with undefined contents.
  Tensor empty(DType type, Shape shape);
  Tensor empty_like(const Tensor& other) { return empty(other.type(), other.shape()); }

  /// A new int64 tensor that holds `values`, `columns` to a row.
  Tensor indices(std::span<const int64_t> values, int64_t columns = 1);

  /// Scratch memory for one kernel, valid until the next call. It grows to the largest request.
  void* workspace(int64_t bytes);
  int64_t workspace_bytes() const { return workspace_.bytes(); }

  /// Reserves the memory for a whole job now, if the device supports that.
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

/// Downcasts for code that sees only the declarations above. The kind must match.
CpuDevice& as_cpu(Device& device);
GpuDevice& as_gpu(Device& device);

}  // namespace megalith
