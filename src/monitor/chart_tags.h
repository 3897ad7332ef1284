// Records as the points of charts, under the tags that Megatron's and DeepSpeed's dashboards have.
#pragma once

#include <span>
#include <vector>

#include "monitor/monitor_settings.h"
#include "monitor/sink.h"

namespace megalith {

using ChartPoints = std::vector<ChartPoint>;

ChartPoints megatron_points(const TensorBoardSettings& settings, const RunShape& run,
                            const IterationRecord& record);
ChartPoints megatron_points(const TensorBoardSettings& settings, const EvaluationRecord& record);

ChartPoints iteration_time_points(double seconds);

/// The slowest rank's seconds.
ChartPoints timer_points(const TimerSettings& settings, std::span<const RankTimes> ranks);

/// Those that upstream sends to Weights & Biases alone.
ChartPoints wandb_points(const RunShape& run, const IterationRecord& record);

ChartPoints deepspeed_points(const DeepSpeedReports& settings, const RunShape& run,
                             const IterationRecord& record);
ChartPoints deepspeed_points(const EvaluationRecord& record);

}  // namespace megalith
