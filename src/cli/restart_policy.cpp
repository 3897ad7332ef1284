#include "cli/restart_policy.h"

#include <algorithm>

#include "checkpoint/save_folder.h"
#include "comm/failure.h"
#include "config/inheritance.h"
#include "config/job.h"

namespace megalith::cli {
namespace {

struct ParsedTrain {
  explicit ParsedTrain(Arguments command) {
    add_train_flags(options, flags);
    options.parse(command.subspan(1));
  }

  Options options{"train", "Pre-trains a model, or continues one.", "megalith train --help"};
  TrainFlags flags;
};

std::optional<std::filesystem::file_time_type> last_save_time(const Path& save_folder) {
  std::optional<std::filesystem::file_time_type> time;
  // The job itself reports, or recovers from, any problem with the folder.
  attempt([&] {
    if (const std::optional<Path> checkpoint = find_checkpoint(save_folder)) {
      time = std::filesystem::last_write_time(*checkpoint / kManifestFile);
    }
  });
  return time;
}

/// Only the data-parallel size changes. The global batch and the micro-batches stay as they are.
SmallerJob shrink_job(ParsedTrain& train, int64_t first_ranks, std::optional<int64_t> min_ranks,
                      int64_t max_ranks) {
  World first_world(static_cast<int>(first_ranks));
  const Origin origin = find_origin(first_world, train.flags.origin);
  inherit_flags(train.options, origin);
  const Job job = to_job(first_world, train.options, train.flags, origin);
  const bool keeps_bits = job.trainer.sums == GradientSums::kReproducible;
  if (!keeps_bits && !min_ranks) {
    fail(
        "there is no spare, and fewer ranks would change the run's rounding; allow that with "
        "--min-ranks, or train with --reproducible-sums");
  }
  const int64_t first_data_ranks = job.trainer.layout.mesh.data;
  BatchFlags& batch = train.flags.batch;
  batch.nominal_data_ranks = batch.nominal_data_ranks.value_or(first_data_ranks);
  const int64_t per_copy = first_ranks / first_data_ranks;
  for (int64_t copies = max_ranks / per_copy; copies * per_copy >= min_ranks.value_or(1);
       --copies) {
    const Failure misfit = attempt([&] {
      // This is cheap, and rules out most sizes.
      to_batch_sizes(batch, copies, job.data.seq_length);
      World world(static_cast<int>(copies * per_copy));
      to_job(world, train.options, train.flags, origin);
    });
    if (misfit) continue;
    if (!keeps_bits) note("warning: on fewer ranks, the run differs by rounding from here on");
    return {copies * per_copy,
            fmt::format("--nominal-data-parallel-size={}", *batch.nominal_data_ranks)};
  }
  fail("no number of ranks from {} to {} fits the layout and the global batch of {}",
       min_ranks.value_or(1), max_ranks, job.batch_sizes.global);
}

}  // namespace

RestartPolicy restart_policy(const RestartFlags& restarts, Arguments command, int64_t ranks) {
  if (command.front() != "train") refuse("--max-restarts is for train, not {}", command.front());
  if (restarts.min_ranks > ranks)
    refuse("--min-ranks {} must not be above the job's {} ranks", *restarts.min_ranks, ranks);
  const ParsedTrain parsed(command);
  const TrainFlags& flags = parsed.flags;
  if (flags.origin.save.empty())
    refuse("--max-restarts needs --save, so that there are checkpoints to resume from");
  if (!flags.run.loop.saves_optimizer) {
    refuse(
        "--max-restarts cannot resume from checkpoints saved with --no-save-optim; drop one flag");
  }
  return {.max_restarts = restarts.max_restarts,
          .exit_minutes = flags.run.loop.exit_minutes,
          .answer_seconds = std::clamp(60 * flags.timeout_minutes, 5.0, 120.0),
          .last_save_time = [folder = flags.origin.save] { return last_save_time(folder); },
          .shrink =
              [=](int64_t max_ranks, bool has_saved) {
                ParsedTrain train(command);
                train.flags.origin.resumes |= has_saved;
                return shrink_job(train, ranks, restarts.min_ranks, max_ranks);
              }};
}

}  // namespace megalith::cli
