#include "monitor/log_lines.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <cmath>
#include <ctime>
#include <utility>

#include "base/integers.h"

namespace megalith {

void IterationLine::add(const IterationRecord& record) {
  last_ = record;
  ++totals_.iterations;
  // Skipped samples took no work, and would inflate the throughput.
  if (record.was_run) {
    totals_.samples += record.samples;
    totals_.tokens += record.tokens;
  }
  totals_.model_flops += record.model_flops();
  totals_.seconds += record.seconds;
  if (!record.skipped) {
    std::vector<NamedValue> losses = record.losses.terms;
    for (size_t i = 0; i < totals_.losses.size(); ++i) losses[i].value += totals_.losses[i].value;
    totals_.losses = std::move(losses);
    return;
  }
  ++totals_.skipped;
  if (record.was_run && !std::isfinite(record.losses.lm())) ++totals_.not_finite;
}

double IterationLine::seconds_per_iteration() const {
  return totals_.seconds / static_cast<double>(totals_.iterations);
}

std::string IterationLine::take() {
  const double milliseconds = 1000 * seconds_per_iteration();
  const Totals totals = std::exchange(totals_, {});
  const auto applied = static_cast<double>(totals.iterations - totals.skipped);
  const double samples_per_second = static_cast<double>(totals.samples) / totals.seconds;
  const double tokens_per_rank_second =
      static_cast<double>(totals.tokens) / totals.seconds / static_cast<double>(run_.ranks);

  std::string line;
  const auto field = [&](const std::string& text) { line += " " + text + " |"; };
  field(fmt::format("iteration {:8}/{:8}", last_.end.iteration, run_.iterations));
  field(fmt::format("consumed samples: {:12}", last_.end.samples));
  field(fmt::format("consumed tokens: {:12}", last_.end.tokens));
  field(fmt::format("elapsed time per iteration (ms): {:.1f}", milliseconds));
  field(fmt::format("learning rate: {:.3E}", last_.next_learning_rate));
  field(fmt::format("global batch size: {:5}", last_.samples));
  for (const auto& [name, sum] : totals.losses)
    field(fmt::format("{} loss: {:.6E}", name, sum / applied));
  field(fmt::format("loss scale: {:.1f}", last_.next_loss_scale));
  if (!last_.skipped) field(fmt::format("grad norm: {:.3f}", last_.gradient_norm));
  if (last_.largest_logit) field(fmt::format("max attention logit: {:.3f}", *last_.largest_logit));
  if (last_.zero_gradients) field(fmt::format("num zeros: {}.0", *last_.zero_gradients));
  if (last_.weight_norm) field(fmt::format("params norm: {:.3f}", *last_.weight_norm));
  if (last_.curriculum_length)
    field(fmt::format("curriculum seqlen: {:5}", *last_.curriculum_length));
  field(fmt::format("actual seqlen: {:5}", run_.seq_length_in(last_)));
  field(fmt::format("number of skipped iterations: {:3}", totals.skipped));
  field(fmt::format("number of nan iterations: {:3}", totals.not_finite));
  field(fmt::format("samples per second: {:.3f}", samples_per_second));
  field(fmt::format("tokens per gpu per second (tgs): {:.3f}", tokens_per_rank_second));
  field(fmt::format("TFLOPs: {:.2f}",
                    tokens_per_rank_second * run_.flops_per_token_in(last_) / 1e12));
  field(fmt::format("model TFLOP/s: {:.3f}",
                    totals.model_flops / totals.seconds / static_cast<double>(run_.ranks) / 1e12));
  return line;
}

std::string evaluation_lines(const EvaluationRecord& record) {
  if (!record.corpus.empty()) {
    return fmt::format("  corpus {} after {} steps | loss: {:.6E} | PPL: {:.6E} |", record.corpus,
                       record.iteration, record.losses.lm(), perplexity(record.losses.lm()));
  }
  std::string where = fmt::format("iteration {}", record.iteration);
  if (record.is_final) {
    where += fmt::format(" on {}-sample draw from {} set", record.samples, record.split);
  }
  std::string line = fmt::format(" validation loss at {} | ", where);
  for (const auto& [name, loss] : record.losses.terms) {
    line += fmt::format("{0} loss value: {1:.6E} | {0} loss PPL: {2:.6E} | ", name, loss,
                        perplexity(loss));
  }
  return fmt::format("{0}\n{1}\n{0}", std::string(line.size() + 1, '-'), line);
}

std::string task_metrics_text(const TaskRecord& record) {
  std::string text;
  for (const auto& [name, value] : record.metrics)
    text += fmt::format("{}: {:#.5g} | ", name, value);
  return text + fmt::format("items: {}", record.items);
}

std::string spike_lines(const SpikeRecord& record) {
  return fmt::format(
      "spike at iteration {0}: {1} {2:.3g}, from a median of {3:.3g}; rolling back to iteration "
      "{4} and skipping {5} to {0}\n  their samples: {6}",
      record.iteration, record.measure, record.value, record.median, record.checkpoint.iteration,
      record.first_iteration, record.command);
}

std::string diagnosis_lines(const DiagnosisRecord& record) {
  std::string text =
      fmt::format("diagnosis of step {}: {}\n  first layer that went wrong: {} ({})",
                  record.norms.iteration, record.problem, record.fault.layer, record.fault.finding);
  if (record.samples.empty()) return text;
  const char* lead = "\n  samples with the highest loss:";
  for (const auto& [sample, loss] : record.samples)  // abs() keeps a NaN from printing as "-nan".
    text += fmt::format("{} {} ({:.3g})", std::exchange(lead, ","), sample, std::abs(loss));
  if (record.non_finite_samples > std::ssize(record.samples))
    text += fmt::format("; {} samples in all are not finite", record.non_finite_samples);
  return text + "\n  to see them: " + record.command;
}

std::string memory_line(int64_t rank, int64_t iteration, int64_t allocated_bytes,
                        int64_t peak_bytes, int64_t reserved_bytes) {
  const auto megabytes = [](int64_t bytes) { return static_cast<double>(bytes) / kMiB; };
  // The arena never releases memory, so the reserved size is also its maximum.
  return fmt::format(
      "[Rank {0}] (after {1} iterations) memory (MB) | allocated: {2} | max allocated: {3} | "
      "reserved: {4} | max reserved: {4}",
      rank, iteration, python_float(megabytes(allocated_bytes)),
      python_float(megabytes(peak_bytes)), python_float(megabytes(reserved_bytes)));
}

std::string python_float(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string milestone_line(std::string_view event) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("[{}] datetime: {:%Y-%m-%d %H:%M:%S}", event, local);
}

}  // namespace megalith
