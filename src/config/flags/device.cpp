#include "config/flags/device.h"

#include "base/error.h"
#include "base/machine.h"
#include "comm/failure.h"
#include "comm/pulse.h"
#include "comm/seat.h"
#include "comm/transport.h"
#include "config/options/options.h"

namespace megalith {
namespace {

constexpr const char* kTimeoutFlag = "--distributed-timeout-minutes";
constexpr Range kTimeoutRange{.least = 0.01};

}  // namespace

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

void add_backend_flag(Options& options, std::string& backend) {
  std::vector<std::pair<std::string, std::string>> choices = {{"auto", ""}};
  for (const char* name : {"nccl", "mpi", "gloo", "ccl", "xccl", "hccl"}) {
    choices.emplace_back(name, name);
  }
  options.choice("--distributed-backend", backend, choices,
                 "auto takes NCCL between GPUs and MPI otherwise, as does any that is absent.");
}

void add_timeout_flag(Options& options, double& minutes) {
  minutes = kUsualTimeoutMinutes;
  options.add(kTimeoutFlag, minutes, kTimeoutRange,
              "A rank that is dead, frozen or stuck ends the job within this time. Work that makes "
              "progress may take longer.");
}

std::optional<double> early_timeout_minutes(std::span<const std::string> words) {
  if (words.empty() || words.front() != "train") return std::nullopt;
  double minutes = kUsualTimeoutMinutes;
  attempt([&] {
    if (const auto word = typed_value(words, kTimeoutFlag))
      minutes = parse_number<double>(kTimeoutFlag, *word, kTimeoutRange);
  });
  return minutes;
}

std::unique_ptr<Device> open_rank(World& world, DeviceSettings& settings,
                                  const std::string& backend) {
  if (world.size() == 1) {
    if (!backend.empty()) note("no effect with one rank: --distributed-backend {}", backend);
    if (settings.threads == 0) settings.threads = usable_cores();
    std::unique_ptr<Device> device = open_and_announce(settings);
    settings.kind = device->kind();
    return device;
  }
  const LocalRank seat = take_seat(world);
  settings.local_rank = seat.local_rank;
  if (settings.threads == 0) settings.threads = seat.cores;
  std::unique_ptr<Device> device;
  world.together([&] { device = open_and_announce(settings); });
  settings.kind = device->kind();
  choose_transport(world, *device, backend);
  note("ranks: {} on {} host{}, over {}", world.size(), seat.hosts, seat.hosts == 1 ? "" : "s",
       world.transport().name);
  if (device->kind() == DeviceKind::kCpu && seat.idle_cores > 0) {
    note(
        "the ranks are bound to cores that leave {} of this host's idle; mpiexec --bind-to none "
        "frees them",
        seat.idle_cores);
  }
  return device;
}

}  // namespace megalith
