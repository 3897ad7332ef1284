#include "config/flags/device.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/machine.h"
#include "cluster/local_rank.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "comm/transport.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

constexpr const char* kTimeoutFlag = "--distributed-timeout-minutes";
constexpr Range kTimeoutRange{.least = 0.01};

/// For bench/overlap.py, which gives every rank the same value: "GB/s" or "GB/s,microseconds".
void slow_down_if_asked(World& world, const Device& device, int64_t hosts) {
  constexpr const char* kVariable = "MEGALITH_SLOW_LINK";
  const std::string_view value = env_string(kVariable);
  if (value.empty()) return;
  if (device.is_gpu() || hosts > 1) refuse("{} is for CPU ranks on one host; unset it", kVariable);
  const size_t comma = value.find(',');
  WireSpeed speed{1e9 * parse_number<double>(kVariable, value.substr(0, comma), {1e-6, 1e6})};
  if (comma != std::string_view::npos)
    speed.latency = 1e-6 * parse_number<double>(kVariable, value.substr(comma + 1), {0, 1e6});
  world.use({fmt::format("{}, slowed by {}={}", world.transport().name, kVariable, value),
             slowed(world, speed)});
}

/// Opens the device, and prints which one was chosen and why.
std::unique_ptr<Device> open_and_announce(const DeviceSettings& settings) {
  OpenedDevice opened = open_device(settings);
  note("device: {}: {}", opened.device->description(), opened.reason);
  if (settings.fast_attention && opened.device->kind() != DeviceKind::kCuda)
    note("no effect {}: --fast-attention", on_device(opened.device->kind()));
  if (settings.sm_margin && opened.device->kind() != DeviceKind::kCuda)
    note("no effect without an NVIDIA GPU: --sm-margin");
  return std::move(opened.device);
}

}  // namespace

void add_device_flags(Options& options, DeviceSettings& settings) {
  options.section("Device");
  options.choice(
      "--device", settings.kind,
      {{"auto", std::nullopt},
       {"cpu", DeviceKind::kCpu},
       {"cuda", DeviceKind::kCuda},
       {"xpu", DeviceKind::kXpu}},
      "The device to run on: cuda for NVIDIA's GPUs, and xpu for Intel's. auto uses a "
      "GPU if the machine has one, and fails if that GPU is unusable. Without a GPU, xpu "
      "runs the GPU's code on the CPU, slowly.");
  options.add("--threads", settings.threads, {.least = 0, .most = 1024},
              "CPU threads per rank; 0 divides the available cores among the ranks.");
  options.toggle(
      "--fast-attention", settings.fast_attention,
      "On a GPU, lets cuDNN's FlashAttention backward pass use atomic adds. It is faster and uses "
      "less memory, but is not deterministic: reruns and resumed runs differ by rounding.");
  options.toggle("--portable-dropout", settings.portable_dropout,
                 "On a GPU, makes attention dropout use the same masks as the CPU, which are "
                 "identical on every layout. This needs a slower kernel than cuDNN's.");
  options.add("--sm-margin", settings.sm_margin, {.least = 0, .most = 1024},
              "On an NVIDIA GPU, the multiprocessors (SMs) that GEMMs leave to NCCL while its "
              "collectives overlap with them, up to half of all. Default: 16.");
  options.no_effect("--cuda-graphs", Arity::kNone,
                    "the host already enqueues a whole step ahead of the GPU.");
}

DType PrecisionFlags::type() const {
  if (bf16 && fp16) refuse("--bf16 and --fp16 exclude each other; give one, or neither for fp32");
  if (bf16) return DType::kBF16;
  return fp16 ? DType::kF16 : DType::kF32;
}

void add_precision_flags(Options& options, PrecisionFlags& flags) {
  options.toggle("--bf16", flags.bf16,
                 "Mixed precision with bfloat16: weights and activations are bf16, and training "
                 "keeps fp32 master weights.");
  options.toggle("--fp16", flags.fp16,
                 "Mixed precision with float16: weights and activations are fp16, and training "
                 "uses fp32 master weights and loss scaling.");
}

void add_backend_flag(Options& options, std::string& backend) {
  auto choices = as_choices({"nccl", "mpi", "gloo", "ccl", "xccl", "hccl"});
  choices.emplace(choices.begin(), "auto", "");
  options.choice("--distributed-backend", backend, choices,
                 "The communication backend. auto uses NCCL on NVIDIA's GPUs, oneCCL (ccl or xccl) "
                 "on Intel's, and MPI otherwise. An unavailable backend is treated as auto.");
}

void add_timeout_flag(Options& options, double& minutes) {
  minutes = kDefaultTimeoutMinutes;
  options.add(kTimeoutFlag, minutes, kTimeoutRange,
              "The job ends within this time if a rank dies or hangs. Operations that keep making "
              "progress may take longer.");
}

std::optional<double> early_timeout_minutes(std::span<const std::string> words) {
  if (words.empty() || words.front() != "train") return std::nullopt;
  double minutes = kDefaultTimeoutMinutes;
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
  const LocalRank local = find_local_rank(world);
  settings.local_rank = local.local_rank;
  if (settings.threads == 0) settings.threads = local.cores;
  std::unique_ptr<Device> device;
  world.together([&] { device = open_and_announce(settings); });
  settings.kind = device->kind();
  choose_transport(world, *device, backend);
  slow_down_if_asked(world, *device, local.hosts);
  if (device->is_gpu()) bind_near_gpu(world, local, as_gpu(*device).pci_address());
  note("ranks: {} on {} host{}, over {}", world.size(), local.hosts, local.hosts == 1 ? "" : "s",
       world.transport().name);
  if (device->kind() == DeviceKind::kCpu && local.idle_cores > 0) {
    note(
        "the ranks are bound to cores that leave {} of this host's idle; mpiexec --bind-to none "
        "frees them",
        local.idle_cores);
  }
  return device;
}

}  // namespace megalith
