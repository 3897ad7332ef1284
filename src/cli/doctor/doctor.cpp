// megalith doctor: reports what is built in, and checks the device, its fast paths, the
// collectives and the parallel layouts.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/environment.h"
#include "base/installation.h"
#include "base/integers.h"
#include "base/machine.h"
#include "cli/commands.h"
#include "cli/doctor/checks.h"
#include "cluster/local_rank.h"
#include "comm/failure.h"
#include "comm/self_test.h"
#include "comm/transport.h"
#include "config/flags/device.h"
#include "device/accelerators.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu/backend.h"
#include "device/gpu/gpu_device.h"
#include "kernels/launch.h"
#include "text/corpus/byte_source.h"
#include "text/libraries.h"

namespace megalith::cli {
namespace {

// Below these fractions of the median, a rank is called slow. Links vary more than processors.
constexpr double kSlowCompute = 0.7;
constexpr double kSlowLink = 0.4;

constexpr double kGiga = 1e9;

/// The relative difference allowed between a few steps in each precision and the CPU in fp32.
constexpr std::pair<DType, double> kPrecisions[] = {
    {DType::kF32, 1e-4}, {DType::kBF16, 5e-2}, {DType::kF16, 1e-2}};

constexpr std::string_view kFastPathAdvice =
    "do not train with a path that failed, but put another version of its library first on "
    "LD_LIBRARY_PATH, or try another GPU";

struct DoctorSettings {
  DeviceSettings device;
  std::string backend;
  std::optional<int64_t> seq_length;
  bool only_fast_paths = false;
};

/// Text is printed as it is found, so that a hang shows which check it is in.
class Report {
 public:
  explicit Report(bool as_json) : as_json_(as_json) {}

  void line(std::string_view subject, std::string_view text) const {
    if (!as_json_) fmt::print("  {:<16}{}\n", subject, text);
    std::fflush(stdout);
  }

  void section(std::string_view title) const {
    if (!as_json_) fmt::print("{}\n", title);
  }

  void fact(const std::string& key, const std::string& text) {
    json[key] = text;
    line(key, text);
  }

  /// `failure` is what cut the checks short, if anything did.
  void finish(const Failure& failure) {
    if (failure) problems.push_back(failure.message);
    json["ok"] = problems.empty();
    json["problems"] = problems;
    if (as_json_) fmt::print("{}\n", to_json_line(json));
    if (problems.empty()) return section("Every check passed.");
    if (!advice.empty()) problems.push_back(advice);
    rethrow({std::max(failure.status, 1), fmt::to_string(fmt::join(problems, "; "))});
  }

  /// Every key is present, even if the checks end early.
  Json json = {{"collectives", Json::array()},    {"ranks", Json::array()},
               {"slow_ranks", Json::array()},     {"precisions", Json::array()},
               {"fast_paths", Json::array()},     {"layouts", Json::array()},
               {"misplaced_ranks", Json::array()}};
  std::vector<std::string> problems;
  std::string advice;

 private:
  bool as_json_;
};

void describe_build(Report& report) {
  report.section("Built in");
  report.fact("version", MEGALITH_VERSION);
  report.fact("compiler", __VERSION__);
  report.fact("cpu", cpu_libraries());
  report.fact("cuda", built_gpu_kind() == DeviceKind::kCuda ? "built" : "not built");
  report.fact("xpu", built_gpu_kind() == DeviceKind::kXpu ? "built" : "not built");
  const char* without_mpi = own_site_packages() ? "no library was found" : "not built";
  report.fact("mpi", mpi_library().empty() ? without_mpi : mpi_library());
  report.fact("nccl", gpu_collectives_state(DeviceKind::kCuda));
  report.fact("oneccl", gpu_collectives_state(DeviceKind::kXpu));
  report.fact("text", text_libraries());
  // Any regular file passes if the reader is there.
  const Failure parquet = attempt([] { check_parquet_is_readable("/proc/self/exe"); });
  report.fact("parquet", parquet ? "not built" : "built");
}

/// What /sys and /dev show, whether or not this build can use it.
std::string gpus_of_host() {
  if (const size_t gpus = usable_nvidia_gpus("/").size(); gpus > 0)
    return fmt::format("{} NVIDIA GPU{}", gpus, gpus == 1 ? "" : "s");
  const std::vector<std::string> tiles = visible_intel_tiles("/", "", "");
  if (tiles.empty()) return "none";
  const size_t gpus = std::set(tiles.begin(), tiles.end()).size();
  std::string text = fmt::format("{} Intel GPU{} with {} tile{}", gpus, gpus == 1 ? "" : "s",
                                 tiles.size(), tiles.size() == 1 ? "" : "s");
  if (const size_t visible = visible_intel_tiles().size(); visible < tiles.size()) {
    const bool is_composite = env_string("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE";
    text += fmt::format(", of which ZE_AFFINITY_MASK leaves {} in the {} hierarchy", visible,
                        is_composite ? "COMPOSITE" : "FLAT");
  }
  return text;
}

class Checks {
 public:
  Checks(World& world, Device& device, Report& report)
      : world_(world), device_(device), report_(report), hosts_(world.exchange(host_name())) {}

  void check_collectives(Group& ring) {
    report_.section("Collectives (GB/s that the slowest rank sends)");
    for (const Collective kind : kCollectives) {
      const std::string_view name = name_of(kind);
      const bool passed = passes_on_all_ranks(check_all_types(ring, kind),
                                              fmt::format("{} gave wrong values", name));
      const std::vector<double> speeds = all_gather(
          measure_bandwidth(ring, device_, kind, DType::kF32, (is_real_gpu() ? 256 : 16) * kMiB));
      const double least = std::ranges::min(speeds);
      report_.json["collectives"].push_back(
          {{"name", name}, {"ok", passed}, {"bytes_per_second", least}});
      report_.line(name, fmt::format("{:<8}{:.2f}", verdict(passed), least / kGiga));
      if (kind == Collective::kSend) link_speeds_ = speeds;
    }
  }

  void compare_ranks() {
    report_.section("Ranks");
    const DType type = is_real_gpu() ? DType::kBF16 : DType::kF32;
    const std::vector<double> flops =
        all_gather(measure_flops(device_, type, is_real_gpu() ? 8192 : 512));
    const std::vector<std::string> devices = world_.exchange(device_.description());
    const std::vector<std::string> cores = world_.exchange(core_ranges(allowed_cores()));
    for (int rank = 0; rank < world_.size(); ++rank) {
      report_.json["ranks"].push_back({{"host", hosts_[rank]},
                                       {"device", devices[rank]},
                                       {"cores", cores[rank]},
                                       {"flops_per_second", flops[rank]}});
    }
    const auto [least, most] = std::ranges::minmax(flops);
    report_.line("GEMM", fmt::format("{:.0f} to {:.0f} GFLOP/s in {}", least / kGiga, most / kGiga,
                                     name_of(type)));
    for (const int rank : find_slow(flops, kSlowCompute)) {
      report_slow(rank, fmt::format("runs GEMMs at {:.0f} GFLOP/s", flops[rank] / kGiga));
    }
    compare_links(/*across_hosts=*/false);
    compare_links(/*across_hosts=*/true);
    if (report_.json["slow_ranks"].empty()) report_.line("slow", "none");
    if (is_real_gpu() && world_.size() > 1) check_placement(as_gpu(device_));
  }

  void check_precisions() {
    report_.section("Arithmetic, against the CPU in fp32 (relative difference in loss and norm)");
    World alone;
    CpuDevice cpu(1);
    const std::vector<StepResult> reference = run_trial(alone, cpu, {}, 1);
    for (const auto& [type, tolerance] : kPrecisions) {
      const double own = difference(run_trial(alone, device_, {}, 1, type), reference);
      report_comparison("precisions", std::string(name_of(type)), own, tolerance);
    }
  }

  void compare_fast_paths(const DeviceSettings& settings, std::optional<int64_t> seq_length) {
    report_.section("Fast paths of the GPU, against plain ones (relative difference)");
    if (!device_.is_gpu()) return report_.line("none", "the device is the CPU");
    check_fast_paths(
        settings, seq_length.value_or(is_real_gpu() ? 16384 : 128),
        [&](const FastPathResult& path) {
          const double largest = std::ranges::max(all_gather(path.difference));
          const bool is_used = std::ranges::max(all_gather(path.is_used ? 1 : 0)) > 0;
          const bool passed = passes_on_all_ranks(
              path.is_right(), fmt::format("{} gave wrong values ({})", path.library, path.name));
          report_.json["fast_paths"].push_back(
              {{"name", path.name}, {"ok", passed}, {"used", is_used}, {"difference", largest}});
          report_.line(is_used || !passed ? fmt::format("{:<8}{:.0e}", verdict(passed), largest)
                                          : "not used",
                       path.name);
          if (!passed) report_.advice = kFastPathAdvice;
        });
  }

  void check_layouts() {
    report_.section("Training, against one plain process (relative difference in loss and norm)");
    World alone;
    const std::vector<StepResult> reference = run_trial(alone, device_, {}, world_.size());
    for (const auto& [name, layout] : trial_layouts(world_.size())) {
      const double own = difference(run_trial(world_, device_, layout, world_.size()), reference);
      report_comparison("layouts", name, own, kLayoutTolerance);
    }
  }

 private:
  void report_comparison(const char* key, const std::string& name, double own, double tolerance) {
    const double largest = std::ranges::max(all_gather(own));
    const bool passed = passes_on_all_ranks(
        own <= tolerance, fmt::format("training with {} differs from the reference", name));
    report_.json[key].push_back({{"name", name}, {"ok", passed}, {"difference", largest}});
    report_.line(fmt::format("{:<8}{:.0e}", verdict(passed), largest), name);
  }

  static std::string_view verdict(bool passed) { return passed ? "ok" : "FAILED"; }

  /// False for SYCL's CPU device, which is too slow for a GPU's problem sizes.
  bool is_real_gpu() const { return device_.is_gpu() && !as_gpu(device_).runs_on_cpu(); }

  bool check_all_types(Group& ring, Collective kind) {
    bool passed = true;
    for (const DType type : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64}) {
      // Libraries treat small and large messages differently.
      for (const int64_t part : {int64_t{3}, 100'000 / world_.size() + int64_t{1}}) {
        passed &= check_collective(ring, device_, kind, type, part);
      }
    }
    return passed;
  }

  void check_placement(const GpuDevice& gpu) {
    const std::string own = gpu.identifier();
    const int64_t ranks_on_gpu = std::ranges::count(world_.host().exchange(own), own);
    const std::vector<std::string> findings = world_.exchange(misplacement(
        own.empty() ? 1 : ranks_on_gpu, allowed_cores(), cores_local_to("/", gpu.pci_address())));
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (!findings[rank].empty())
        report_rank("misplaced_ranks", "MISPLACED", rank, findings[rank]);
    }
    if (report_.json["misplaced_ranks"].empty()) report_.line("misplaced", "none");
  }

  /// Ranks with a neighbour on another host are compared only with each other.
  void compare_links(bool across_hosts) {
    std::vector<int> ranks;
    std::vector<double> speeds;
    for (int rank = 0; rank < std::ssize(link_speeds_); ++rank) {
      const auto is_remote = [&](int step) {
        return hosts_[(rank + step) % world_.size()] != hosts_[rank];
      };
      if ((is_remote(1) || is_remote(world_.size() - 1)) != across_hosts) continue;
      ranks.push_back(rank);
      speeds.push_back(link_speeds_[rank]);
    }
    for (const int place : find_slow(speeds, kSlowLink)) {
      report_slow(ranks[place],
                  fmt::format("reaches its neighbours at {:.2f} GB/s", speeds[place] / kGiga));
    }
  }

  void report_slow(int rank, const std::string& finding) {
    report_rank("slow_ranks", "SLOW", rank, finding);
  }

  void report_rank(const char* key, std::string_view label, int rank, const std::string& finding) {
    report_.json[key].push_back({{"rank", rank}, {"host", hosts_[rank]}, {"finding", finding}});
    report_.line(label, fmt::format("rank {} on {} {}", rank, hosts_[rank], finding));
  }

  bool passes_on_all_ranks(bool passed, std::string_view problem) {
    const std::vector<double> all = all_gather(passed ? 1 : 0);
    const int64_t rank = std::ranges::find(all, 0) - all.begin();
    if (rank == world_.size()) return true;
    report_.problems.push_back(
        fmt::format("{}, first on rank {} on {}", problem, rank, hosts_[rank]));
    return false;
  }

  std::vector<double> all_gather(double own) {
    std::vector<double> numbers;
    for (const std::string& text : world_.exchange(fmt::to_string(own))) {
      numbers.push_back(std::strtod(text.c_str(), nullptr));
    }
    return numbers;
  }

  World& world_;
  Device& device_;
  Report& report_;
  std::vector<std::string> hosts_;
  std::vector<double> link_speeds_;
};

void run_checks(World& world, DoctorSettings settings, Report& report) {
  // The trials compare runs with dropout, so all must draw the same masks.
  settings.device.portable_dropout = true;
  const std::unique_ptr<Device> opened = open_rank(world, settings.device, settings.backend);
  Device& device = *opened;
  report.section("In use");
  report.fact("device", device.description());
  report.fact("transport", world.transport().name);
  Checks checks(world, device, report);
  if (settings.only_fast_paths) {
    return checks.compare_fast_paths(settings.device, settings.seq_length);
  }
  if (world.size() > 1) {
    Mesh ring(world, device, {.pipeline = world.size()});
    checks.check_collectives(ring.pipeline);
  }
  checks.compare_ranks();
  checks.check_precisions();
  checks.compare_fast_paths(settings.device, settings.seq_length);
  checks.check_layouts();
}

}  // namespace

void run_doctor(Arguments arguments, World& world) {
  Options options(
      "doctor",
      "Says what is built in and what works here. On a GPU it checks each fast path against a "
      "plain one. On several ranks it checks and times every collective, looks for slow ranks, and "
      "trains a tiny model on several layouts.",
      "mpiexec -n 8 megalith doctor");
  bool as_json = false;
  DoctorSettings settings;
  options.toggle("--json", as_json, "Prints one JSON object.");
  options.toggle("--only-fast-paths", settings.only_fast_paths, "Checks only a GPU's fast paths.");
  options.add("--seq-length", settings.seq_length,
              {.least = kShortestFastPathSequence, .most = 131072},
              "The longest sequence with which a GPU's attention is checked. Default: 16384.");
  add_device_flags(options, settings.device);
  add_backend_flag(options, settings.backend);
  options.parse(arguments);

  Report report(as_json);
  describe_build(report);
  report.section("This host");
  report.fact("gpus", gpus_of_host());
  const Failure failure = attempt([&] { run_checks(world, settings, report); });
  report.finish(failure);
}

}  // namespace megalith::cli
