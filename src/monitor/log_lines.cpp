#include "monitor/log_lines.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <cmath>
#include <ctime>
#include <utility>

namespace megalith {

void IterationLine::add(const IterationRecord& record) {
  last_ = record;
  ++totals_.iterations;
  totals_.samples += record.samples;
  totals_.seconds += record.seconds;
  if (!record.skipped) {
    std::vector<NamedLoss> losses = named_losses(record.losses);
    for (size_t i = 0; i < totals_.losses.size(); ++i) losses[i].value += totals_.losses[i].value;
    totals_.losses = std::move(losses);
    return;
  }
  ++totals_.skipped;
  if (!std::isfinite(record.losses.lm)) ++totals_.not_finite;
}

std::string IterationLine::take() {
  const Totals totals = std::exchange(totals_, {});
  const auto applied = static_cast<double>(totals.iterations - totals.skipped);
  const double samples_per_second = static_cast<double>(totals.samples) / totals.seconds;
  const double tokens_per_rank_second =
      samples_per_second * static_cast<double>(run_.seq_length) / static_cast<double>(run_.ranks);

  std::string line;
  const auto field = [&](const std::string& text) { line += " " + text + " |"; };
  field(fmt::format("iteration {:8}/{:8}", last_.iteration, run_.iterations));
  field(fmt::format("consumed samples: {:12}", last_.consumed_samples));
  field(fmt::format("consumed tokens: {:12}", last_.consumed_tokens));
  field(fmt::format("elapsed time per iteration (ms): {:.1f}",
                    1000 * totals.seconds / static_cast<double>(totals.iterations)));
  field(fmt::format("learning rate: {:.3E}", last_.next_learning_rate));
  field(fmt::format("global batch size: {:5}", last_.samples));
  for (const auto& [name, sum] : totals.losses)
    field(fmt::format("{} loss: {:.6E}", name, sum / applied));
  field(fmt::format("loss scale: {:.1f}", last_.next_loss_scale));
  if (!last_.skipped) field(fmt::format("grad norm: {:.3f}", last_.gradient_norm));
  field(fmt::format("actual seqlen: {:5}", run_.seq_length));
  field(fmt::format("number of skipped iterations: {:3}", totals.skipped));
  field(fmt::format("number of nan iterations: {:3}", totals.not_finite));
  field(fmt::format("samples per second: {:.3f}", samples_per_second));
  field(fmt::format("tokens per gpu per second (tgs): {:.3f}", tokens_per_rank_second));
  field(fmt::format("TFLOPs: {:.2f}", tokens_per_rank_second * run_.flops_per_token / 1e12));
  return line;
}

std::string evaluation_lines(const EvaluationRecord& record) {
  std::string where = fmt::format("iteration {}", record.iteration);
  if (record.is_final) {
    where += fmt::format(" on {}-sample draw from {} set", record.samples, record.split);
  }
  std::string line = fmt::format(" validation loss at {} | ", where);
  for (const auto& [name, loss] : named_losses(record.losses)) {
    line += fmt::format("{0} loss value: {1:.6E} | {0} loss PPL: {2:.6E} | ", name, loss,
                        perplexity(loss));
  }
  return fmt::format("{0}\n{1}\n{0}", std::string(line.size() + 1, '-'), line);
}

std::string milestone_line(std::string_view event) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("[{}] datetime: {:%Y-%m-%d %H:%M:%S}", event, local);
}

}  // namespace megalith
