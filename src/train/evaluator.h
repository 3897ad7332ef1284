// A run's evaluations: of the validation split, as a blend and for each corpus, of benchmark
// tasks, and of the test split. They change nothing that training reads. All ranks call it
// together.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "data/batch_loader.h"
#include "data/order/sample_stream.h"
#include "train/reporter.h"
#include "train/step_sync.h"

namespace megalith {

/// Continues a split from `position`, and prints how its data has changed since that was saved.
std::unique_ptr<BatchLoader> open_batches(const Dataset& dataset, Split split,
                                          const DataPosition& position, const BatchSizes& sizes,
                                          int64_t data_rank, int64_t iteration = 0);

class Evaluator {
 public:
  /// Keeps references to the job's tasks and to the other arguments.
  Evaluator(const Job& job, const Dataset& dataset, Mesh& mesh, Trainer& trainer,
            StepSync& step_sync);

  /// Call after a rollback. In the `megatron` order, the next validation begins at `progress`.
  void go_to(const Progress& progress);

  /// In the `stream` order each call reads the same samples, and an iteration is reported once. In
  /// the `megatron` order each takes the next samples, and the final one is a draw of its own.
  /// The tasks are scored once for an iteration, also without a validation split.
  ///
  /// False if an urgent stop cut it short. It has then reported nothing and left `progress` alone,
  /// and must not be called again.
  bool validate(Progress& progress, bool is_final, Reporter& reporter);
  bool test(int64_t iteration, Reporter& reporter);

  /// Evaluates the same samples at each call. Returns nothing if the split is not evaluated, or
  /// after an urgent stop.
  std::optional<EvaluationRecord> first_batches(Split split, int64_t iteration);

 private:
  using OpenStream = std::function<SampleStream()>;

  bool evaluates(Split split) const { return has_split_.at(static_cast<size_t>(split)); }
  bool is_megatron() const { return dataset_.settings().order == DataOrder::kMegatron; }
  SampleStream start_of(Split split) const;
  bool validate_split(Progress& progress, bool is_final, Reporter& reporter);
  std::optional<std::vector<TaskRecord>> score_tasks(int64_t iteration);

  /// Fills in the record's losses and samples, and returns the data position after them.
  std::optional<DataPosition> measure(BatchLoader& loader, int64_t batches,
                                      EvaluationRecord& record);
  std::optional<DataPosition> measure(const OpenStream& open, int64_t batches,
                                      EvaluationRecord& record);

  const Dataset& dataset_;
  const std::vector<BenchmarkTask>& tasks_;
  Mesh& mesh_;
  Trainer& trainer_;
  StepSync& step_sync_;
  Heartbeat& heartbeat_;
  int64_t batches_;
  BatchSizes sizes_;
  int64_t data_rank_;
  int64_t seq_length_;
  uint64_t seed_;  // The run's own, whatever a later job's flags say.
  std::array<bool, 3> has_split_{};
  std::unique_ptr<BatchLoader> megatron_validation_;
  std::optional<EvaluationRecord> latest_;  // Of the whole validation split.
  std::vector<ValidationSet> corpora_;
  std::optional<int64_t> scored_iteration_;  // Of the latest task scores.
};

}  // namespace megalith
