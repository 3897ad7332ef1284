#include "config/commands.h"

#include <cstdio>
#include <utility>

#include "comm/heartbeat.h"
#include "comm/world.h"
#include "config/flags/device.h"
#include "config/flags/fp8.h"
#include "config/inheritance.h"
#include "config/job.h"
#include "config/job_summary.h"
#include "config/options/options.h"
#include "config/run_outputs.h"
#include "plan/memory_check.h"
#include "plan/plan.h"
#include "train/settings_file.h"

namespace megalith {
namespace {

/// Includes what flag files and the JSON set, since a file of one name may differ between hosts,
/// but not the flags that describe a rank or its host.
void require_same_settings(World& world, const Options& options) {
  NamedValues facts;
  for (const Setting& setting : options.settings()) facts[setting.name] = to_text(setting.value);
  for (const char* own : {"--threads", "--nvme-path"}) facts.erase(own);
  require_same(world, "settings", facts);
}

/// `flags` are the targets of `options`.
Job checked_job(World& world, Options& options, const TrainFlags& flags) {
  Problems problems;
  Origin origin;
  if (!problems.check([&] { origin = find_origin(world, flags.origin); }))
    refuse_job_without_origin(world.size(), options, flags, problems);
  world.together([&] {
    if (world.is_first()) protect_saved_work(flags.origin, origin);
  });
  inherit_flags(options, origin);
  Job job = to_job(world, options, flags, origin);
  job.settings = effective_settings(options, origin, job);
  note_changes(options, origin, job);
  return job;
}

ReadyJob ready_job(World& world, Options& options, const TrainFlags& flags,
                   std::span<const std::string> arguments) {
  // Read before a checkpoint is mapped, since the mapping uses address space only during loading.
  const std::vector<MemoryLimit> limits = memory_limits();
  std::optional<SaveFolder> save_folder;
  if (world.first_rank_where(world.is_first() && is_present(flags.origin.save))) {
    save_folder.emplace(world, flags.origin.save);
  }
  Job job = checked_job(world, options, flags);
  if (job.save_folder.empty()) save_folder.reset();  // The learning rate finder saves nothing.
  job.arguments.assign(arguments.begin(), arguments.end());
  DeviceSettings chosen = flags.device_settings();
  std::unique_ptr<Device> device = open_rank(world, chosen, flags.backend);
  if (flags.fp8) world.together([&] { check_fp8_on(*device); });
  job.trainer.layout.offload.threads = chosen.threads;
  std::optional<DryRun> dry_run;
  if (flags.run.checks_memory && !job.loop.is_over(job.start.progress)) {
    Hardware hardware = device->hardware();
    hardware.threads = static_cast<int>(chosen.threads);
    const DryRun& rank =
        dry_run.emplace(require_fit(world, workload_of(world, job), hardware, limits));
    if (!rank.attention_fallback.empty()) device->note_attention_fallback(rank.attention_fallback);
    // Reserving all memory now keeps another process from taking it days into the run.
    world.together([&] { device->reserve(rank.memory.reserved, rank.memory.workspace); });
  }
  world.together([&] {
    if (world.is_first()) claim_run_outputs(job.monitor);
  });
  add_chosen_device(job.settings, chosen);
  const std::string settings =
      flags.run.prints_settings ? settings_text(job.settings) : given_settings_text(options, job);
  std::fputs((job_summary(job, dry_run) + settings).c_str(), stdout);
  std::fflush(stdout);  // Otherwise a note on stderr could land mid-line in a combined log.
  return {std::move(device), std::move(job), std::move(save_folder)};
}

}  // namespace

void train_from_flags(World& world, std::span<const std::string> arguments,
                      const std::function<void(ReadyJob)>& train) {
  Options options("train", "Pre-trains a model, or continues one, with Megatron-DeepSpeed's flags.",
                  "megalith train --num-layers 4 --hidden-size 256 --num-attention-heads 8 \\\n"
                  "    --seq-length 256 --micro-batch-size 8 --train-iters 1000 --lr 1e-3 \\\n"
                  "    --data-path corpus_text_document --vocab-size 8192 --save run --load run");
  TrainFlags flags;
  add_train_flags(options, flags);
  if (const Problems problems = options.try_parse(arguments); !problems.empty()) {
    if (!world.is_first()) problems.refuse_any();
    with_sources(options, [&] { refuse_job(world.size(), options, flags, problems); });
  }
  world.heartbeat().set_timeout(flags.timeout_minutes);
  if (world.size() == 1)
    options.report_ignored({"--distributed-timeout-minutes"}, "with one process");
  require_same_settings(world, options);
  with_sources(options, [&] { train(ready_job(world, options, flags, arguments)); });
}

}  // namespace megalith
