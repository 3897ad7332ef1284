#include "config/job_summary.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"
#include "plan/report.h"
#include "train/settings_file.h"

namespace megalith {
namespace {

std::string model_summary(const Job& job, const std::optional<DryRun>& rank) {
  const ModelConfig& model = *job.trainer.model;
  return fmt::format(
      "{}{} in {}{}: {}, hidden size {}, {}, vocabulary {}", model.family,
      rank ? " of " + counted(rank->parameters, "parameter") : "", name_of(job.trainer.precision),
      job.trainer.fp8 ? " with FP8" : "", counted(model.blocks(), "layer"), model.hidden,
      counted(model.attention.heads.queries, "head"), grouped(model.vocabulary.size));
}

std::string start_summary(const Start& start) {
  if (start.folder.empty()) return "random weights";
  if (start.progress.iteration == 0) return "the weights of " + start.folder.string();
  return fmt::format("{}, after {}", start.folder.string(),
                     counted(start.progress.iteration, "step"));
}

std::string data_summary(const DataSettings& data) {
  if (data.paths.empty()) return "none";
  const auto others = std::ssize(data.paths) - 1;
  return fmt::format("{}{}, in samples of {}", data.paths.front().prefix.string(),
                     others > 0 ? " and " + counted(others, "more token file") : "",
                     counted(data.seq_length, "token"));
}

std::string steps_summary(const Job& job) {
  if (job.loop.skips_training) return "none; this job only evaluates";
  const BatchSizes& sizes = job.batch_sizes;
  return fmt::format("{}, each of {}{}, in micro-batches of {}{}", grouped(job.loop.iterations),
                     sizes.after(0) < sizes.global ? "up to " : "", counted(sizes.global, "sample"),
                     sizes.micro, sizes.curriculum ? ", with a sequence-length curriculum" : "");
}

std::string layout_summary(const Layout& layout) {
  const MeshShape& mesh = layout.mesh;
  std::vector<std::string> parts{counted(mesh.ranks(), "rank")};
  for (const auto& [name, size] : {std::pair{"data", mesh.data},
                                   {"tensor", mesh.tensor},
                                   {"pipeline", mesh.pipeline},
                                   {"Ulysses", mesh.sequence},
                                   {"context", mesh.context},
                                   {"expert", mesh.experts}}) {
    if (size > 1) parts.push_back(fmt::format("{}-parallel {}", name, size));
  }
  if (layout.zero_stage > 0) parts.push_back(fmt::format("ZeRO-{}", layout.zero_stage));
  if (layout.recomputation.granularity != Recomputation::Granularity::kNone)
    parts.emplace_back("recomputation");
  if (layout.offload.any()) parts.emplace_back("offloading");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string memory_summary(const RankMemory& memory) {
  return fmt::format("{} MiB on rank 0: weights {}, gradients {}, optimizer {}, activations {}",
                     mebibytes(memory.peak), mebibytes(memory.weights + memory.master_weights),
                     mebibytes(memory.gradients), mebibytes(memory.optimizer_state),
                     mebibytes(memory.activations + memory.workspace));
}

}  // namespace

std::string job_summary(const Job& job, const std::optional<DryRun>& rank) {
  return fmt::format("model:  {}\nstart:  {}\ndata:   {}\nsteps:  {}\nlayout: {}\n{}",
                     model_summary(job, rank), start_summary(job.start), data_summary(job.data),
                     steps_summary(job), layout_summary(job.trainer.layout),
                     rank ? fmt::format("memory: {}\n", memory_summary(rank->memory)) : "");
}

std::string given_settings_text(const Options& options, const Job& job) {
  std::vector<Setting> given;
  std::ranges::copy_if(job.settings, std::back_inserter(given), [&](const Setting& setting) {
    return options.has(setting.name) &&
           (options.given(setting.name) || options.is_turned_off(setting.name));
  });
  const bool has_file = !job.save_folder.empty() && !job.loop.is_over(job.start.progress);
  return fmt::format(
      "{}--print-settings prints the defaults too{}\n", settings_text(given),
      has_file ? fmt::format(", and {} has them", (job.save_folder / kSettingsFileName).string())
               : "");
}

}  // namespace megalith
