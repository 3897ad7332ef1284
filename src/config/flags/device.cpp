#include "config/flags/device.h"

#include "base/error.h"

namespace megalith {

void add_device_flags(Options& options, DeviceSettings& settings) {
  options.section("Device");
  options.choice("--device", settings.kind,
                 {{"auto", std::nullopt}, {"cpu", DeviceKind::kCpu}, {"cuda", DeviceKind::kCuda}},
                 "auto takes a GPU if the machine has one, and refuses one that cannot be used.");
  options.add("--threads", settings.threads, {.least = 0, .most = 1024},
              "CPU threads of each rank; 0 means its share of the cores that it may use.");
  options.toggle(
      "--fast-attention", settings.fast_attention,
      "On a GPU, lets cuDNN's backward pass add with atomics: it is faster and needs less "
      "memory, but reruns and resumes then differ by rounding.");
  options.toggle("--portable-dropout", settings.portable_dropout,
                 "On a GPU, attention dropout draws the CPU's masks, which are the same on every "
                 "layout. That takes a slower kernel than cuDNN's.");
  options.no_effect("--cuda-graphs", false, "the host queues a whole step ahead of the GPU.");
}

std::unique_ptr<Device> open_and_announce(const DeviceSettings& settings) {
  OpenedDevice opened = open_device(settings);
  note("device: {}: {}", opened.device->description(), opened.reason);
  if (opened.device->kind() == DeviceKind::kCpu) {
    if (settings.fast_attention) note("no effect on the CPU: --fast-attention");
  }
  return std::move(opened.device);
}

DType PrecisionFlags::type() const {
  if (bf16 && fp16) refuse("--bf16 and --fp16 exclude each other; give one, or neither for fp32");
  if (bf16) return DType::kBF16;
  return fp16 ? DType::kF16 : DType::kF32;
}

void add_precision_flags(Options& options, PrecisionFlags& flags) {
  options.toggle("--bf16", flags.bf16, "Compute in bfloat16 instead of fp32.");
  options.toggle("--fp16", flags.fp16, "Compute in half precision instead of fp32.");
}

}  // namespace megalith
