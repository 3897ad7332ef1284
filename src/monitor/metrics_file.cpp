#include "monitor/metrics_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

/// While the disk is full, at most this many bytes are buffered. Later lines are dropped.
constexpr size_t kMaxUnwritten = 16 * kMiB;

/// The metrics file may be standard output, which must not be truncated or synced.
bool is_stored_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) &&
         (!path.string().starts_with("/dev/") || path.string().starts_with("/dev/shm/"));
}

/// Strips the partial line that a killed job can leave, and the zeros that a crashed host leaves in
/// place of unsynced data.
std::string_view complete_lines(std::string_view bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\0'));
  const size_t last_line = text.rfind('\n') + 1;
  return Json::accept(text.substr(last_line)) ? text : text.substr(0, last_line);
}

void add_losses(nlohmann::ordered_json& line, const LossRecord& losses) {
  line["lm_loss"] = nullptr;  // An iteration that was not run has no losses.
  for (const auto& [name, loss] : losses.terms) line[name + "_loss"] = loss;
  if (!losses.expert_loads.empty()) line["expert_loads"] = losses.expert_loads;
}

/// A list, since other programs may reorder the keys of an object.
nlohmann::ordered_json layers_list(const LayerNormsRecord& record) {
  auto layers = nlohmann::ordered_json::array();
  for (const auto& [name, values] : record.layers) {
    layers.push_back({{"name", name}});
    for (size_t kind = 0; kind < values.size(); ++kind) {
      if (values.at(kind)) layers.back()[LayerNorms::kKeys.at(kind)] = *values.at(kind);
    }
  }
  return layers;
}

nlohmann::ordered_json end_line(RunStatus status, int64_t iteration, std::string_view reason) {
  constexpr std::array kNames = {"finished", "paused", "failed"};
  nlohmann::ordered_json line{{"event", "end"},
                              {"status", kNames.at(static_cast<size_t>(status))},
                              {"after_iteration", iteration}};
  if (!reason.empty()) line["reason"] = reason;
  return line;
}

std::string line_text(const nlohmann::ordered_json& line) {
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

nlohmann::ordered_json metrics_line(const IterationRecord& record) {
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
               {"model_flops", record.model_flops()}});
  if (!record.was_run) line["grad_norm"] = line["tokens_per_second"] = nullptr;
  if (record.curriculum_length) line["curriculum_seqlen"] = *record.curriculum_length;
  if (record.largest_logit) line["max_attention_logit"] = *record.largest_logit;
  if (record.weight_norm) line["params_norm"] = *record.weight_norm;
  if (record.zero_gradients) line["num_zeros"] = *record.zero_gradients;
  return line;
}

nlohmann::ordered_json metrics_line(const EvaluationRecord& record) {
  nlohmann::ordered_json line{{"event", record.split}, {"iteration", record.iteration}};
  if (!record.corpus.empty())
    line.update({{"event", "corpus_" + record.split}, {"corpus", record.corpus}});
  add_losses(line, record.losses);
  line.update({{"perplexity", perplexity(record.losses.lm())}, {"samples", record.samples}});
  if (record.is_final_draw) line["final_draw"] = true;
  return line;
}

MetricsFile::MetricsFile(Path path, int64_t iteration) : path_(std::move(path)) {
  make_folder(path_.parent_path());
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) refuse("cannot write the metrics file {}: {}", path_.string(), system_reason());
  if (!is_stored_file(path_)) return;
  const MappedFile earlier(path_);
  if (earlier.bytes().empty()) return;
  const std::string_view kept = complete_lines(earlier.bytes());
  if (!kept.empty() && !kept.ends_with('\n')) unwritten_ = "\n";
  std::filesystem::resize_file(path_, kept.size());
  mark_restart(iteration);
}

void MetricsFile::mark_restart(int64_t iteration) {
  write({{"event", "restart"}, {"after_iteration", iteration}});
}

void MetricsFile::add(const IterationRecord& record) { write(metrics_line(record)); }

void MetricsFile::add(const EvaluationRecord& record) { write(metrics_line(record)); }

void MetricsFile::add(const TaskRecord& record) {
  nlohmann::ordered_json line{{"event", "task"},
                              {"iteration", record.iteration},
                              {"task", record.task},
                              {"items", record.items}};
  for (const auto& [name, value] : record.metrics) line[name] = value;
  write(line);
}

void MetricsFile::add(const SpikeRecord& record) {
  write({{"event", "spike"},
         {"iteration", record.iteration},
         {"measure", record.measure},
         {"value", record.value},
         {"median", record.median},
         {"first_iteration", record.first_iteration},
         {"first_sample", record.first_sample},
         {"samples", record.samples},
         {"command", record.command}});
  mark_restart(record.checkpoint.iteration);
}

void MetricsFile::add(const LayerNormsRecord& record) {
  write(
      {{"event", "layer_norms"}, {"iteration", record.iteration}, {"layers", layers_list(record)}});
}

void MetricsFile::add(const DiagnosisRecord& record) {
  auto samples = nlohmann::ordered_json::array();
  for (const auto& [sample, loss] : record.samples)
    samples.push_back({{"sample", sample}, {"loss", loss}});
  write({{"event", "diagnosis"},
         {"iteration", record.norms.iteration},
         {"problem", record.problem},
         {"layer", record.fault.layer},
         {"finding", record.fault.finding},
         {"samples", samples},
         {"non_finite_samples", record.non_finite_samples},
         {"command", record.command},
         {"layers", layers_list(record.norms)}});
}

void MetricsFile::add_damage(const Path& path, std::string_view problem) {
  write({{"event", "damaged_checkpoint"}, {"path", path.string()}, {"problem", problem}});
}

void MetricsFile::end(RunStatus status, int64_t iteration, std::string_view reason) {
  write(end_line(status, iteration, reason));
}

void MetricsFile::write(const nlohmann::ordered_json& line) {
  if (unwritten_.size() < kMaxUnwritten) unwritten_ += line_text(line) + "\n";
  while (!unwritten_.empty()) {
    const ssize_t count = ::write(fileno(file_.get()), unwritten_.data(), unwritten_.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    unwritten_.erase(0, count);
  }
  if (!unwritten_.empty() && !std::exchange(has_failed_, true)) {
    note("warning: cannot write {}: {}; training continues", path_.string(), system_reason());
  }
}

std::string failed_run_line(int64_t iteration, std::string_view reason) {
  return line_text(end_line(RunStatus::kFailed, iteration, reason));
}

void sync_metrics_file(const Path& path) {
  if (!is_stored_file(path)) return;
  for (const Path& part : {path, path.parent_path() / "."}) {
    const int descriptor = open(part.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) continue;
    fsync(descriptor);
    close(descriptor);
  }
}

}  // namespace megalith
