// megalith train and megalith generate. The library shares both (config/commands.h); this adds what
// only the program does.
#include <csignal>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cluster/stop_signals.h"
#include "config/commands.h"
#include "train/run.h"

namespace megalith::cli {
namespace {

void print_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", system_reason());
  }
}

}  // namespace

void run_train(Arguments arguments, World& world) {
  // The run must survive if the process that reads its log exits.
  std::signal(SIGPIPE, SIG_IGN);
  // Verifying a checkpoint can take minutes. Ctrl-C may still end that at once: nothing is lost.
  catch_stop_signals({SIGTERM, SIGUSR1});
  train_from_flags(world, arguments, [&](ReadyJob ready) {
    run_job(world, *ready.device, std::move(ready.job), std::move(ready.save_folder));
  });
}

void run_generate(Arguments arguments, World& world) {
  generate_from_flags(world, arguments, print_now);
}

}  // namespace megalith::cli
