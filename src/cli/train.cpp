// megalith train: what the library also runs (config/commands.h), with the signals of a program.
#include <csignal>
#include <utility>

#include "cli/commands.h"
#include "cluster/stop_signals.h"
#include "config/commands.h"
#include "train/run.h"

namespace megalith::cli {

void run_train(Arguments arguments, World& world) {
  // The run must survive if the process that reads its log exits.
  std::signal(SIGPIPE, SIG_IGN);
  // Verifying a checkpoint can take minutes. Ctrl-C may still end that at once: nothing is lost.
  catch_stop_signals({SIGTERM, SIGUSR1});
  train_from_flags(world, arguments, [&](ReadyJob ready) {
    run_job(world, *ready.device, std::move(ready.job), std::move(ready.save_folder));
  });
}

}  // namespace megalith::cli
