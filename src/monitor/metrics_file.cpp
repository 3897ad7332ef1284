#include "monitor/metrics_file.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

/// The length of the file's whole lines. A kill can leave half of one after them.
size_t whole_lines(const Path& path) {
  const MappedFile file(path);
  if (!file.bytes().empty() && !file.bytes().starts_with('{')) {
    refuse("--metrics-file {} exists and is not a metrics file", path.string());
  }
  return file.bytes().rfind('\n') + 1;
}

void add_losses(nlohmann::ordered_json& line, const LossRecord& losses) {
  for (const auto& [name, loss] : named_losses(losses)) line[name + "_loss"] = loss;
  if (!losses.expert_loads.empty()) line["expert_loads"] = losses.expert_loads;
}

}  // namespace

MetricsFile::MetricsFile(Path path, int64_t iteration) : path_(std::move(path)) {
  make_folder(path_.parent_path());
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) refuse("cannot write the metrics file {}: {}", path_.string(), system_reason());
  // Standard output may be the metrics file, and is not ours to cut.
  if (!std::filesystem::is_regular_file(path_) || path_.string().starts_with("/dev/")) return;
  const size_t kept = whole_lines(path_);
  std::filesystem::resize_file(path_, kept);
  if (kept > 0) write({{"event", "restart"}, {"after_iteration", iteration}});
}

void MetricsFile::add(const IterationRecord& record) {
  nlohmann::ordered_json line{{"iteration", record.end.iteration}};
  add_losses(line, record.losses);
  line.update({{"grad_norm", record.gradient_norm},
               {"learning_rate", record.learning_rate},
               {"loss_scale", record.loss_scale},
               {"skipped", record.skipped},
               {"consumed_samples", record.end.samples},
               {"consumed_tokens", record.end.tokens},
               {"elapsed_ms", 1000 * record.seconds},
               {"tokens_per_second", static_cast<double>(record.tokens) / record.seconds},
               {"peak_memory_bytes", record.peak_memory_bytes},
               {"model_flops", record.flops.in_training()}});
  if (!record.was_run) line["lm_loss"] = line["grad_norm"] = line["tokens_per_second"] = nullptr;
  if (record.weight_norm) line["params_norm"] = *record.weight_norm;
  if (record.zero_gradients) line["num_zeros"] = *record.zero_gradients;
  write(line);
}

void MetricsFile::add(const EvaluationRecord& record) {
  nlohmann::ordered_json line{{"event", record.split}, {"iteration", record.iteration}};
  if (!record.corpus.empty())
    line.update({{"event", "corpus_" + record.split}, {"corpus", record.corpus}});
  add_losses(line, record.losses);
  line.update({{"perplexity", perplexity(record.losses.lm)}, {"samples", record.samples}});
  write(line);
}

void MetricsFile::end(RunStatus status, int64_t iteration, std::string_view reason) {
  constexpr std::array kNames = {"finished", "paused", "failed"};
  nlohmann::ordered_json line{{"event", "end"},
                              {"status", kNames.at(static_cast<size_t>(status))},
                              {"after_iteration", iteration}};
  if (!reason.empty()) line["reason"] = reason;
  write(line);
}

void MetricsFile::write(const nlohmann::ordered_json& line) {
  const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (std::fputs(text.c_str(), file_.get()) >= 0 && std::fflush(file_.get()) == 0) return;
  if (!std::exchange(has_failed_, true)) {
    note("warning: cannot write {}: {}; training goes on", path_.string(), system_reason());
  }
}

}  // namespace megalith
