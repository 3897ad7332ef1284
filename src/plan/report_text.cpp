#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/integers.h"
#include "base/strings.h"
#include "plan/report.h"

namespace megalith {
namespace {

constexpr size_t kLineWidth = 100;

std::string parameters_text(const Json& report) {
  std::string text = grouped(report["parameters"]);
  const int64_t more = report["mtp_parameters"];
  if (more == 0) return text;
  return fmt::format("{}, and {} more for multi-token prediction", text, grouped(more));
}

/// "title  key=value key=value", over as many lines as it takes.
std::string pairs_text(std::string_view title, const Json& object) {
  std::string text;
  std::string line = fmt::format("  {:<7}", title);
  const size_t indent = line.size();
  for (const auto& [key, value] : object.items()) {
    const std::string pair =
        fmt::format(" {}={}", key, value.is_string() ? value.get<std::string>() : value.dump());
    if (line.size() + pair.size() > kLineWidth) {
      text += std::exchange(line, std::string(indent, ' ')) + "\n";
    }
    line += pair;
  }
  return text + line + "\n";
}

/// Takes a plan, or one layout of a search.
std::string host_text(const Json& plan) {
  std::string places;
  for (const auto& [key, place] :
       {std::pair{"host_memory_bytes", "host memory"}, {"disk_bytes", "--nvme-path"}}) {
    if (const int64_t bytes = plan[key]; bytes > 0)
      places +=
          fmt::format("{}{} MiB to {}", places.empty() ? "" : " and ", mebibytes(bytes), place);
  }
  return places.empty() ? "" : fmt::format("  A rank also offloads up to {}.\n", places);
}

bool is_xpu(const Json& report) { return report.value("device", "") == "xpu"; }

std::string overhead_text(const Json& report) {
  const int64_t extra =
      report["device_bytes"].get<int64_t>() - report["peak_memory_bytes"].get<int64_t>();
  if (extra == 0) return {};
  return fmt::format(
      "  That includes {} MiB for the {} context, the libraries, {} and fragmentation.\n",
      mebibytes(extra), is_xpu(report) ? "SYCL" : "CUDA", is_xpu(report) ? "oneCCL" : "NCCL");
}

std::string attention_text(const Json& report) {
  if (report["attention"] == "cudnn") return "Attention: cuDNN\n";
  if (report["attention"] == "onednn") return "Attention: oneDNN\n";
  if (!report.contains("attention_fallback")) return {};
  return fmt::format("Attention: a slower kernel than {}'s: {}\n",
                     attention_library(is_xpu(report) ? DeviceKind::kXpu : DeviceKind::kCuda),
                     report["attention_fallback"].get<std::string>());
}

std::string memory_text(const Json& report) {
  constexpr std::string_view kRow = "  {:>5} {:>9} {:>9} {:>10} {:>10} {:>12} {:>10} {:>9}\n";
  std::string text =
      "\nMemory per rank, in MiB\n" + fmt::format(kRow, "stage", "weights", "masters", "gradients",
                                                  "optimizer", "activations", "workspace", "peak");
  for (const auto& [stage, rank] : report["stages"].items()) {
    const auto kind = [&bytes = rank["memory_bytes"]](const char* key) {
      return mebibytes(bytes[key]);
    };
    text += fmt::format(kRow, stage, kind("weights"), kind("master_weights"), kind("gradients"),
                        kind("optimizer_state"), kind("activations"), kind("workspace"),
                        mebibytes(rank["peak_memory_bytes"]));
  }
  return text +
         fmt::format("  Peak memory per rank is {} MiB, which {} in {} MiB (--memory-gib).\n",
                     mebibytes(report["device_bytes"]), report["fits"] ? "fits" : "DOES NOT FIT",
                     mebibytes(report["available_memory_bytes"])) +
         overhead_text(report) + host_text(report);
}

std::string traffic_text(const Json& report) {
  constexpr std::string_view kRow = "  {:>5}  {:<15} {:<15} {:>9} {:>12} {:>9} {:>9}\n";
  std::string rows;
  for (const auto& [stage, rank] : report["stages"].items()) {
    for (const Json& flow : rank["traffic"]) {
      const auto seconds = [&](const char* key) {
        return fmt::format("{:.3f}", std::max(flow[key].get<double>(), 0.0));
      };
      rows += fmt::format(kRow, stage, flow["group"].get<std::string>(),
                          flow["collective"].get<std::string>(), grouped(flow["calls"]),
                          mebibytes(flow["bytes"]), seconds("seconds"), seconds("exposed_seconds"));
    }
  }
  if (rows.empty()) return {};
  return "\nCommunication per rank and step\n" +
         fmt::format(kRow, "stage", "group", "collective", "calls", "MiB", "seconds", "exposed") +
         rows;
}

std::string corpora_text(const Json& corpora) {
  std::string text = corpora.empty() ? "" : "\nEpochs over the whole run\n";
  for (const Json& corpus : corpora) {
    text += fmt::format("  {:>9.4g}  {} ({} training tokens, {:.3g}% of the samples)\n",
                        corpus["epochs"].get<double>(), corpus["path"].get<std::string>(),
                        grouped(corpus["tokens"]), 100 * corpus["share"].get<double>());
  }
  return text;
}

std::string speeds_text(const Json& report) {
  return "\nPredicted step time (not measured), assuming these speeds\n" +
         pairs_text("speeds", report["speeds"]);
}

std::string prediction_text(const Json& prediction) {
  const auto seconds = [&](const char* key) { return prediction[key].get<double>(); };
  return fmt::format(
      "{:.3g} s per step (compute {:.3g}, communication {:.3g}, bubble {:.3g}), {} tokens/s",
      seconds("step_seconds"), seconds("compute_seconds"), seconds("communication_seconds"),
      seconds("bubble_seconds"), grouped(prediction["tokens_per_second"]));
}

}  // namespace

std::string mebibytes(int64_t bytes) {
  if (bytes >= 100 * kMiB) return grouped(divide_up(bytes, kMiB));
  return fmt::format("{:.2f}", static_cast<double>(bytes) / kMiB);
}

std::string plan_text(const Json& report) {
  std::string text = "Settings\n";
  for (const char* title : {"run", "layout", "model", "recipe"}) {
    text += pairs_text(title, report["settings"][title]);
  }
  text += fmt::format(
      "\nParameters: {}\nFLOPs in one step, on all ranks: {:.4g}\nPipeline bubble: {:.1f}%\n",
      parameters_text(report), report["flops_per_step"].get<double>(),
      100 * report["pipeline_bubble"].get<double>());
  return text + attention_text(report) + memory_text(report) + traffic_text(report) +
         corpora_text(report["corpora"]) + speeds_text(report) +
         fmt::format("  {}\n", prediction_text(report["prediction"]));
}

std::string search_text(const Json& report) {
  std::string text =
      fmt::format("The best layouts for {} parameters in {} MiB per rank\n",
                  grouped(report["parameters"]), mebibytes(report["available_memory_bytes"]));
  text += speeds_text(report);
  int place = 0;
  for (const Json& layout : report["layouts"]) {
    text += fmt::format("\n{}. {} MiB, {}\n   {}\n", ++place, mebibytes(layout["device_bytes"]),
                        prediction_text(layout["prediction"]), layout["flags"].get<std::string>());
    if (const std::string host = host_text(layout); !host.empty()) text += " " + host;
  }
  return text;
}

}  // namespace megalith
