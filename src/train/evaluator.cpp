#include "train/evaluator.h"

#include <utility>

#include "base/error.h"
#include "comm/heartbeat.h"
#include "infer/task_scoring.h"
#include "monitor/log_lines.h"

namespace megalith {

std::unique_ptr<BatchLoader> open_batches(const Dataset& dataset, Split split,
                                          const DataPosition& position, const BatchSizes& sizes,
                                          int64_t data_rank, int64_t iteration) {
  SampleStream stream(dataset, split, position);
  for (const std::string& change : stream.changes()) note("{}", change);
  return std::make_unique<BatchLoader>(std::move(stream), sizes, data_rank, iteration);
}

Evaluator::Evaluator(const Job& job, const Dataset& dataset, Mesh& mesh, Trainer& trainer,
                     StepSync& step_sync)
    : dataset_(dataset),
      tasks_(job.tasks),
      mesh_(mesh),
      trainer_(trainer),
      step_sync_(step_sync),
      heartbeat_(mesh.world.heartbeat()),
      batches_(job.loop.evaluation_batches),
      sizes_(job.batch_sizes.in_full()),
      data_rank_(mesh.data_rank()),
      seq_length_(job.trainer.seq_length),
      seed_(job.trainer.seed) {
  for (const Split split : {Split::kTrain, Split::kValidation, Split::kTest})
    has_split_.at(static_cast<size_t>(split)) = batches_ > 0 && dataset.has(split);
  sizes_.micro = job.loop.evaluation_micro_size.value_or(sizes_.micro);
  if (!evaluates(Split::kValidation)) {
    if (batches_ > 0) note("there is no validation: --split leaves it no data");
    return;
  }
  go_to(job.start.progress);
  corpora_ = validation_sets(dataset, batches_);
}

void Evaluator::go_to(const Progress& progress) {
  latest_.reset();
  scored_iteration_.reset();
  if (!evaluates(Split::kValidation) || !is_megatron()) return;
  megatron_validation_ =
      open_batches(dataset_, Split::kValidation, progress.validation_data, sizes_, data_rank_);
}

bool Evaluator::validate(Progress& progress, bool is_final, Reporter& reporter) {
  const std::optional<std::vector<TaskRecord>> records = score_tasks(progress.iteration);
  if (!records || !validate_split(progress, is_final, reporter)) return false;
  scored_iteration_ = progress.iteration;
  for (const TaskRecord& record : *records) reporter.add(record);
  return true;
}

std::optional<std::vector<TaskRecord>> Evaluator::score_tasks(int64_t iteration) {
  std::vector<TaskRecord> records;
  if (scored_iteration_ == iteration) return records;
  const auto must_stop = [&] {
    step_sync_.call(iteration, [] {});
    return step_sync_.has_urgent_stop();
  };
  for (const BenchmarkTask& task : tasks_) {
    heartbeat_.enter(Activity::kEvaluation, iteration);
    std::optional<TaskRecord> record =
        score_task(task, trainer_.engine(), mesh_, sizes_.micro * seq_length_, must_stop);
    trainer_.timers().take();  // The timers cover only training.
    if (!record) return std::nullopt;
    records.emplace_back(std::move(*record)).iteration = iteration;
  }
  return records;
}

bool Evaluator::validate_split(Progress& progress, bool is_final, Reporter& reporter) {
  if (!evaluates(Split::kValidation)) return true;
  const bool is_repeated = latest_ && latest_->iteration == progress.iteration;
  if (is_repeated && !is_megatron()) {
    latest_->is_final = is_final;
    reporter.print(evaluation_lines(*latest_));  // Scripts look for Megatron's final line.
    return true;
  }
  const EvaluationRecord blank{.split = std::string(name_of(Split::kValidation)),
                               .iteration = progress.iteration,
                               .is_final = is_final};
  std::vector<EvaluationRecord> records = {blank};
  records.back().is_final_draw = is_final && is_megatron();
  std::optional<DataPosition> position =
      is_megatron()
          ? measure(*megatron_validation_, batches_, records.back())
          : measure([&] { return start_of(Split::kValidation); }, batches_, records.back());
  if (!position) return false;
  for (const ValidationSet& corpus : corpora_) {
    if (is_repeated) break;  // A corpus has the same samples in both orders.
    records.emplace_back(blank).corpus = corpus.name;
    if (!measure([&] { return corpus.samples(dataset_, seed_); }, corpus.batches, records.back()))
      return false;
  }
  if (is_megatron()) progress.validation_data = std::move(*position);
  latest_ = records.front();
  for (const EvaluationRecord& record : records) reporter.add(record);
  return true;
}

bool Evaluator::test(int64_t iteration, Reporter& reporter) {
  if (!evaluates(Split::kTest)) return true;
  std::optional<EvaluationRecord> record = first_batches(Split::kTest, iteration);
  if (!record) return false;
  record->is_final = true;
  reporter.add(*record);
  return true;
}

std::optional<EvaluationRecord> Evaluator::first_batches(Split split, int64_t iteration) {
  if (!evaluates(split)) return std::nullopt;
  EvaluationRecord record{.split = std::string(name_of(split)), .iteration = iteration};
  if (!measure([&] { return start_of(split); }, batches_, record)) return std::nullopt;
  return record;
}

SampleStream Evaluator::start_of(Split split) const {
  if (is_megatron()) return {dataset_, split};
  return SampleStream({dataset_, split, dataset_.members_of(split), seed_});
}

std::optional<DataPosition> Evaluator::measure(const OpenStream& open, int64_t batches,
                                               EvaluationRecord& record) {
  heartbeat_.enter(Activity::kEvaluation, record.iteration);
  std::optional<BatchLoader> loader;
  const Failure failure =
      step_sync_.call(record.iteration, [&] { loader.emplace(open(), sizes_, data_rank_); });
  if (failure) step_sync_.fail_for_data(failure);
  return measure(*loader, batches, record);
}

std::optional<DataPosition> Evaluator::measure(BatchLoader& loader, int64_t batches,
                                               EvaluationRecord& record) {
  heartbeat_.enter(Activity::kEvaluation, record.iteration);
  LossSums sums;
  const GlobalBatch* batch = nullptr;
  for (int64_t i = 0; i < batches; ++i) {
    const Failure failure = step_sync_.call(record.iteration, [&] { batch = &loader.next(); });
    if (step_sync_.has_urgent_stop()) return std::nullopt;
    if (failure) step_sync_.fail_for_data(failure);
    sums += trainer_.evaluate(*batch);
  }
  expect(batch != nullptr, "an evaluation has a batch");
  record.losses = sums.means(trainer_.model());
  record.samples = sums.samples;
  return batch->position;
}

}  // namespace megalith
