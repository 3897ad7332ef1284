// Runs a task through a model on any layout, and computes its metrics as lm-eval defines them.
#pragma once

#include <functional>
#include <optional>

#include "engine/engine.h"
#include "infer/task.h"
#include "monitor/records.h"

namespace megalith {

/// Micro-batches have up to `batch_tokens` tokens, or one sequence. Returns nothing as soon as
/// `must_stop`, which is asked between passes. If a log-probability is not finite, all metrics are
/// NaN. All ranks call it, and get the same result.
std::optional<TaskRecord> score_task(const BenchmarkTask& task, Engine& model, Mesh& mesh,
                                     int64_t batch_tokens,
                                     const std::function<bool()>& must_stop = {});

}  // namespace megalith
