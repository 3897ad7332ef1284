#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "comm/pulse.h"
#include "config/effective_settings.h"
#include "config/job_from_flags.h"
#include "config/rank_agreement.h"
#include "config/with_sources.h"
#include "config/world_flags.h"
#include "plan/fit.h"
#include "plan/plan.h"
#include "train/run.h"

namespace megalith::cli {
namespace {

Job checked_job(World& world, const Options& options, const TrainFlags& flags) {
  const Origin origin = find_origin(world, flags.origin);
  protect_saved_work(flags.origin, origin);
  Job job = to_job(world, options, flags, origin);
  job.settings = effective_settings(options, origin, job);
  return job;
}

void train(World& world, const Options& options, const TrainFlags& flags, Arguments arguments) {
  // Before a checkpoint is mapped, which takes its addresses only while it is loaded.
  const std::vector<MemoryLimit> limits = memory_limits();
  std::optional<SaveFolder> save_folder;
  std::error_code ignored;
  if (world.sum(std::filesystem::exists(flags.origin.save, ignored) ? 1 : 0) > 0) {
    save_folder.emplace(world, flags.origin.save);
  }
  Job job = checked_job(world, options, flags);
  job.arguments.assign(arguments.begin(), arguments.end());
  DeviceSettings chosen = flags.device;
  const std::unique_ptr<Device> device = open_rank(world, chosen, flags.backend);
  job.trainer.layout.offload.threads = chosen.threads;
  if (flags.run.checks_memory && !job.timetable.is_over(job.start.progress)) {
    const Hardware hardware{device->kind(), static_cast<int>(chosen.threads),
                            device->capacity_bytes(), chosen.fast_attention};
    require_fit(world, workload_of(job), hardware, limits);
  }
  add_chosen_device(job.settings, chosen);
  std::fputs(settings_text(job.settings).c_str(), stdout);
  std::fflush(stdout);  // A job's log has both streams, and a note must not land inside a line.
  run_job(world, *device, std::move(job), std::move(save_folder));
}

}  // namespace

void run_train(Arguments arguments, World& world) {
  Options options("train", "Pre-trains a model, or continues one, with Megatron-DeepSpeed's flags.",
                  "megalith train --num-layers 4 --hidden-size 256 --num-attention-heads 8 \\\n"
                  "    --seq-length 256 --micro-batch-size 8 --train-iters 1000 --lr 1e-3 \\\n"
                  "    --data-path corpus_text_document --vocab-size 8192 --save run --load run");
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(arguments);
  world.pulse().set_timeout(flags.timeout_minutes);
  if (world.size() == 1) options.report_idle({"--distributed-timeout-minutes"}, "with one process");
  require_same_settings(world, options);
  // A log reader that goes away must not take the run with it.
  std::signal(SIGPIPE, SIG_IGN);

  with_sources(options, [&] { train(world, options, flags, arguments); });
}

}  // namespace megalith::cli
