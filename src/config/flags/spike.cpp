#include "config/flags/spike.h"

#include "base/error.h"

namespace megalith {

void add_spike_flags(Options& options, SpikeRule& rule) {
  constexpr Range kFactor{.least = 1};
  constexpr Range kUpdates{.least = 1, .most = 10'000};
  options.section("Loss spikes");
  options.add("--spike-loss-factor", rule.loss_factor, kFactor,
              "Rolls back and skips the batches when the loss is above this many times its recent "
              "median.");
  options.add("--spike-grad-norm-factor", rule.norm_factor, kFactor,
              "The same for the gradient norm.");
  options.add("--spike-window", rule.window, kUpdates,
              "The updates of which that median is taken. The first so many are not judged.");
  options.add("--spike-skip-iters", rule.reach, kUpdates,
              "The iterations to skip, up to and with the spike; at most the window.");
  options.add("--spike-max-rollbacks", rule.most_roll_backs, {.least = 0, .most = 1000},
              "A spike after this many roll-backs in the whole run ends it.");
}

void settle_spike_rule(const Options& options, Job& job) {
  SpikeRule& rule = job.timetable.spike_rule;
  if (job.timetable.skips_training) {
    options.report_idle({"--spike-loss-factor", "--spike-grad-norm-factor"}, "with --skip-train");
    rule.loss_factor = rule.norm_factor = std::nullopt;
  }
  if (!rule.is_on()) {
    return options.report_idle({"--spike-window", "--spike-skip-iters", "--spike-max-rollbacks"},
                               "while no spikes are looked for");
  }
  const char* flag = rule.loss_factor ? "--spike-loss-factor" : "--spike-grad-norm-factor";
  if (job.save_folder.empty()) refuse("{} rolls back to a checkpoint, and so needs --save", flag);
  if (!job.saves_optimizer)
    refuse("{} rolls the optimizer back too; leave out --no-save-optim", flag);
  if (rule.reach > rule.window) {
    refuse("--spike-skip-iters {} must not be above --spike-window {}; lower it", rule.reach,
           rule.window);
  }
}

}  // namespace megalith
