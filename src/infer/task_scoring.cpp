#include "infer/task_scoring.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>

#include "infer/batch_limits.h"
#include "ops/loss/target_scores.h"

namespace megalith {
namespace {

/// The requests that have the same inputs, such as choices of one token, and so share a sequence.
using SharedSequence = std::vector<int64_t>;

std::vector<SharedSequence> shared_sequences(const BenchmarkTask& task) {
  const auto inputs_of = [&](int64_t request) {
    return std::tie(task.requests[request].source, task.requests[request].inputs);
  };
  std::vector<SharedSequence> sequences;
  for (int64_t request = 0; request < std::ssize(task.requests); ++request) {
    if (request == 0 || inputs_of(request) != inputs_of(request - 1)) sequences.emplace_back();
    sequences.back().push_back(request);
  }
  return sequences;
}

std::vector<std::span<const SharedSequence>> cut_into_batches(const BenchmarkTask& task,
                                                              std::span<const SharedSequence> rest,
                                                              int64_t batch_tokens) {
  std::vector<std::span<const SharedSequence>> batches;
  while (!rest.empty()) {
    size_t count = 0;
    for (int64_t tokens = 0; count < rest.size(); ++count) {
      const BenchmarkTask::Request& request = task.requests[rest[count].front()];
      tokens += std::ssize(request.source) + std::ssize(request.inputs);
      if (count > 0 && tokens > batch_tokens) break;
    }
    batches.push_back(rest.first(count));
    rest = rest.subspan(count);
  }
  return batches;
}

void add_unlabelled(const BenchmarkTask::Request& request, HostBatch& batch) {
  const auto wide = [](const std::vector<int32_t>& ids) {
    return std::vector<int64_t>(ids.begin(), ids.end());
  };
  if (!request.source.empty()) batch.source.add_segment(wide(request.source), batch.samples);
  batch.add_segment(wide(request.inputs), batch.samples++);
  batch.labels.resize(batch.tokens.size(), kNoLabel);
}

/// Without sequences it gets one token, since all data-parallel ranks must make the same passes.
HostBatch batch_of(const BenchmarkTask& task, std::span<const SharedSequence> sequences,
                   TargetScores& scores) {
  HostBatch batch;
  if (sequences.empty()) {
    const size_t source_tokens = task.requests.front().source.empty() ? 0 : 1;
    add_unlabelled({.source = std::vector<int32_t>(source_tokens), .inputs = {0}}, batch);
  }
  for (const SharedSequence& sequence : sequences) {
    add_unlabelled(task.requests[sequence.front()], batch);
    for (const int64_t request : sequence) {
      const std::vector<int32_t>& targets = task.requests[request].targets;
      for (auto label = batch.labels.end() - std::ssize(targets); const int32_t id : targets) {
        if (*label == kNoLabel) {
          *label = std::ssize(scores.targets);
          scores.targets.emplace_back();
        }
        scores.targets[*label++].push_back(
            {id, request, task.kind == BenchmarkTask::Kind::kLastWord});
      }
    }
  }
  return batch;
}

std::vector<NamedValue> choice_metrics(const BenchmarkTask& task, std::span<const double> all) {
  double right = 0;
  double right_by_length = 0;
  for (const BenchmarkTask::Question& question : task.questions) {
    std::vector<double> scores(all.begin(), all.begin() + std::ssize(question.choice_lengths));
    all = all.subspan(scores.size());
    const auto is_right = [&] {
      const int64_t best = std::ranges::max_element(scores) - scores.begin();
      return std::ranges::count(question.answers, best) > 0 ? 1 : 0;
    };
    right += is_right();
    std::ranges::transform(scores, question.choice_lengths, scores.begin(), std::divides<double>());
    right_by_length += is_right();
  }
  const auto items = static_cast<double>(task.items);
  return {{"acc", right / items}, {"acc_norm", right_by_length / items}};
}

std::vector<NamedValue> metrics_of(const BenchmarkTask& task, const TargetScores& scores,
                                   double nats) {
  const auto per = [](double total, int64_t count) { return total / static_cast<double>(count); };
  if (task.kind == BenchmarkTask::Kind::kMultipleChoice)
    return choice_metrics(task, scores.log_probabilities);
  if (task.kind == BenchmarkTask::Kind::kLastWord) {
    return {{"acc", per(static_cast<double>(std::ranges::count(scores.misses, 0)), task.items)},
            {"perplexity", std::exp(per(nats, task.items))}};
  }
  return {{"bits_per_byte", per(nats, task.bytes) / std::numbers::ln2},
          {"byte_perplexity", std::exp(per(nats, task.bytes))},
          {"word_perplexity", std::exp(per(nats, task.words))}};
}

}  // namespace

std::optional<TaskRecord> score_task(const BenchmarkTask& task, Engine& model, Mesh& mesh,
                                     int64_t batch_tokens, const std::function<bool()>& must_stop) {
  const std::vector<SharedSequence> sequences = shared_sequences(task);
  const auto batches = cut_into_batches(task, sequences, batch_tokens);
  TargetScores scores{.log_probabilities = std::vector<double>(task.requests.size()),
                      .misses = std::vector<double>(task.requests.size())};
  for (int64_t next = 0; next < std::ssize(batches);) {
    if (must_stop && must_stop()) return std::nullopt;
    scores.targets.clear();
    std::vector<HostBatch> own;
    for (; next < std::ssize(batches) && std::ssize(own) < kBatchesPerStage * mesh.pipeline.size();
         next += mesh.data_size()) {
      const size_t index = next + mesh.data_rank();
      own.push_back(batch_of(
          task, index < batches.size() ? batches[index] : std::span<const SharedSequence>(),
          scores));
    }
    model.score(own, scores);
  }
  mesh.world.add_up(scores.log_probabilities);
  mesh.world.add_up(scores.misses);

  const double nats =
      -std::reduce(scores.log_probabilities.begin(), scores.log_probabilities.end());
  TaskRecord record{
      .task = task.name, .items = task.items, .metrics = metrics_of(task, scores, nats)};
  for (NamedValue& metric : record.metrics) {
    if (!std::isfinite(nats)) metric.value = NAN;
  }
  return record;
}

}  // namespace megalith
