// megalith train: a whole run.
#include <csignal>
#include <utility>

#include "cli/commands.h"
#include "config/commands.h"
#include "train/run.h"

namespace megalith::cli {

void run_train(Arguments arguments, World& world) {
  // The run must survive if the process that reads its log exits.
  std::signal(SIGPIPE, SIG_IGN);
  train_from_flags(world, arguments, [&](ReadyJob ready) {
    run_job(world, *ready.device, std::move(ready.job), std::move(ready.save_folder));
  });
}

}  // namespace megalith::cli
