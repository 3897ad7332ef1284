// A tile of an Intel GPU as a device, or else the CPU through SYCL.
#pragma once

#include "device/gpu/gpu_device.h"
#include "device/open.h"
#include "device/xpu/xpu_queue.h"

namespace megalith {

class Onednn;

class XpuDevice final : public GpuDevice {
 public:
  XpuDevice(const sycl::device& device, const DeviceSettings& settings);
  ~XpuDevice() override;

  std::string description() const override;
  std::string pci_address() const override { return pci_address_of(device_); }
  std::string identifier() const override;
  bool runs_on_cpu() const override { return device_.is_cpu(); }

  sycl::queue& sycl_queue() const { return static_cast<XpuQueue&>(queue()).get(); }
  Onednn& onednn() const { return *onednn_; }
  bool uses_onednn_attention() const { return uses_onednn_attention_; }

  static std::string pci_address_of(const sycl::device& device);

 private:
  sycl::device device_;
  std::unique_ptr<Onednn> onednn_;
  bool uses_onednn_attention_;
};

inline XpuDevice& as_xpu(Device& device) { return static_cast<XpuDevice&>(device); }

}  // namespace megalith
