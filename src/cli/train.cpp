// megalith train: a whole run.
#include <csignal>
#include <utility>

#include "cli/commands.h"
#include "config/commands.h"
#include "train/run.h"

namespace megalith::cli {

void run_train(Arguments arguments, World& world) {
  // A log reader that goes away must not take the run with it.
  std::signal(SIGPIPE, SIG_IGN);
  train_from_flags(world, arguments, [&](ReadyJob ready) {
    run_job(world, *ready.device, std::move(ready.job), std::move(ready.save_folder));
  });
}

}  // namespace megalith::cli
