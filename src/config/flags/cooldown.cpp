#include "config/flags/cooldown.h"

#include <algorithm>

#include "config/flags/schedule.h"

namespace megalith {
namespace {

/// A change of the learning rate by more than this factor in one step is a jump.
constexpr double kLrJump = 1.25;

}  // namespace

void add_cooldown_flags(Options& options, CooldownFlags& flags) {
  options.section("Cooldown");
  options.add("--cooldown-iters", flags.iterations, kSize,
              "Trains the loaded checkpoint for this many more iterations, while the learning rate "
              "decays from the one that it had. It replaces the schedule and the run's length.");
  options.choice("--cooldown-style", flags.shape, decay_shapes(),
                 "The shape of the cooldown. minus_sqrt is 1 - sqrt(x).");
  options.add("--cooldown-min-lr", flags.min_lr, kNonNegativeFloat,
              "The learning rate at the end of the cooldown.");
  options.toggle("--allow-lr-drop", flags.allows_drop,
                 "Allows a resumed run to change to a schedule that has already decayed.");
  options.on_resume(OnResume::kPerJob, {"--allow-lr-drop"});
}

Cooldown to_cooldown(const CooldownFlags& flags, const Recipe& before, const Progress& progress) {
  if (const std::optional<Cooldown>& begun = before.cooldown;
      begun && begun->iterations == flags.iterations && begun->shape == flags.shape &&
      begun->min_lr == flags.min_lr &&
      progress.iteration >= begun->last_iteration - begun->iterations) {
    return *begun;
  }
  const double lr = before.learning_rate(progress.schedule);
  if (lr <= flags.min_lr) {
    refuse(
        "--cooldown-iters needs a learning rate above --cooldown-min-lr {}, and the checkpoint has "
        "{}; choose an earlier one with --load-tag",
        flags.min_lr, lr);
  }
  return {.first = progress.schedule.iterations,
          .iterations = *flags.iterations,
          .last_iteration = progress.iteration + *flags.iterations,
          .shape = flags.shape,
          .start_lr = lr,
          .start_decoupled_lr = before.decoupled_lr(progress.schedule),
          .min_lr = flags.min_lr};
}

void check_lr_jump(const CooldownFlags& flags, const Recipe& before, const Recipe& after,
                   const Progress& progress) {
  const double from = before.learning_rate(progress.schedule);
  const double to = after.learning_rate(progress.schedule);
  if (std::max(from, to) <= kLrJump * std::min(from, to)) return;
  const std::string jump =
      fmt::format("the learning rate {} from {:.3g} to {:.3g} in one step after iteration {}",
                  to < from ? "drops" : "jumps", from, to, progress.iteration);
  if (before.schedule.max_lr != after.schedule.max_lr || to > from)
    return note("warning: {}", jump);
  const std::string advice = fmt::format(
      "{}, because the new schedule counts from the start of the run; to decay from {:.3g}, give "
      "--cooldown-iters",
      jump, from);
  if (before.schedule.style != after.schedule.style && !flags.allows_drop)
    refuse("{}, or else add --allow-lr-drop", advice);
  note("warning: {}", advice);
}

}  // namespace megalith
