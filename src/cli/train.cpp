#include <csignal>

#include "cli/commands.h"
#include "config/job_from_flags.h"
#include "config/world_flags.h"
#include "train/run.h"

namespace megalith::cli {

void run_train(Arguments arguments, World& world) {
  Options options("train", "Pre-trains a model, or continues one, with Megatron-DeepSpeed's flags.",
                  "megalith train --num-layers 4 --hidden-size 256 --num-attention-heads 8 \\\n"
                  "    --seq-length 256 --micro-batch-size 8 --train-iters 1000 --lr 1e-3 \\\n"
                  "    --data-path corpus_text_document --vocab-size 8192 --save run --load run");
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(arguments);
  // A log reader that goes away must not take the run with it.
  std::signal(SIGPIPE, SIG_IGN);

  std::optional<SaveFolder> save_folder;
  std::error_code ignored;
  if (world.sum(std::filesystem::exists(flags.origin.save, ignored) ? 1 : 0) > 0) {
    save_folder.emplace(world, flags.origin.save);
  }
  Job job = [&] {
    const Origin origin = find_origin(world, flags.origin);
    protect_saved_work(flags.origin, origin);
    return to_job(world, options, flags, origin);
  }();
  job.arguments.assign(arguments.begin(), arguments.end());
  const std::unique_ptr<Device> device = open_rank(world, flags.device, flags.backend);
  run_job(world, *device, std::move(job), std::move(save_folder));
}

}  // namespace megalith::cli
