// DeepSpeed's progress line, wall-clock breakdown and FLOP profile.
#include "monitor/log_lines.h"

#include <fmt/format.h>

namespace megalith {

std::string deepspeed_progress_line(const RunInfo& run, const IterationRecord& record) {
  std::string momentum;
  for (const double factor : run.momentums)
    momentum += (momentum.empty() ? "" : ", ") + python_float(factor);
  if (run.momentums.size() > 1) momentum = "(" + momentum + ")";
  // Megatron has two groups of parameters: those with weight decay, and those without.
  return fmt::format("[Rank 0] step={0}, skipped={1}, lr=[{2}, {2}], mom=[{3}, {3}]",
                     record.end.iteration, record.skipped_so_far,
                     python_float(record.next_learning_rate), momentum);
}

std::array<BreakdownPart, 5> breakdown_of(const PhaseTimes& phases) {
  const double inner = 1000 * phases[Phase::kBackward];
  const double reduction = 1000 * phases[Phase::kReduction];
  return {{{"fwd", "forward", 1000 * phases[Phase::kForward]},
           {"bwd", "backward", inner + reduction},
           {"bwd_inner", "backward_inner", inner},
           {"bwd_allreduce", "backward_allreduce", reduction},
           {"step", "step", 1000 * phases[Phase::kOptimizer]}}};
}

std::string breakdown_line(const PhaseTimes& phases) {
  std::string line = "[Rank 0] time (ms)";
  for (const BreakdownPart& part : breakdown_of(phases))
    line += fmt::format(" | {}: {:.2f}", part.label, part.milliseconds);
  return line;
}

std::string profile_lines(const RunInfo& run, const IterationRecord& record) {
  const ForwardFlops& flops = record.flops;
  std::string lines =
      fmt::format("{:-^72}\nProfile Summary at step {}:", " Flops Profiler ", record.end.iteration);
  const auto row = [&](const std::string& label, const std::string& value) {
    lines += fmt::format("\n{:<40}{}", label + ":", value);
  };
  const auto part = [&](const std::string& label, double count) {
    row("  " + label, fmt::format("{:.0f} ({:.1f}%)", count, 100 * count / flops.total()));
  };
  row("world size", std::to_string(run.ranks));
  row("global batch size", std::to_string(record.samples));
  row("params of model", std::to_string(run.parameters));
  row("fwd flops of model", fmt::format("{:.0f}", flops.total()));
  part("attention projections", flops.projections);
  part("attention", flops.attention);
  part("MLPs", flops.mlps);
  part("heads", flops.heads);
  row("fwd+bwd flops of model", fmt::format("{:.0f}", record.model_flops()));
  for (const BreakdownPart& phase : breakdown_of(record.phases))
    row(fmt::format("{} latency", phase.label), fmt::format("{:.2f} ms", phase.milliseconds));
  row("iter latency", fmt::format("{:.2f} ms", 1000 * record.seconds));
  const double flops_per_second =
      record.model_flops() / record.seconds / static_cast<double>(run.ranks);
  row("FLOPS per GPU", fmt::format("{:.3f} TFLOPS", flops_per_second / 1e12));
  row("samples/second",
      fmt::format("{:.2f}", static_cast<double>(record.samples) / record.seconds));
  return lines + "\n" + std::string(72, '-');
}

}  // namespace megalith
