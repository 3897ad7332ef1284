#include "pipeline/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "pipeline/timeline.h"

namespace megalith {
namespace {

using enum Task::Kind;

/// Simulates the stages, independently of timeline.h. A message moves only while its receiver asks
/// for it, and a stage with too many sends in flight waits. Forward, backward and weight gradients
/// each take one unit of time.
class Simulation {
 public:
  Simulation(const PipelineShape& shape, int64_t micro_batches, bool trains) : shape_(shape) {
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      stages_.push_back({trains ? training_schedule(shape, stage, micro_batches)
                                : inference_schedule(shape, micro_batches)});
    }
  }

  /// When the last stage is done; nothing if they wait for each other for ever.
  std::optional<int64_t> finish() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int64_t stage = 0; stage < shape_.stages; ++stage) moved |= advance(stage);
    }
    int64_t end = 0;
    for (const Stage& stage : stages_) {
      if (stage.done < stage.tasks.size()) return std::nullopt;
      end = std::max(end, stage.clock);
    }
    return end;
  }

 private:
  struct Sent {
    int64_t micro_batch;
    int64_t to_chunk;  // Of the whole model.
    int64_t time;
  };

  struct Stage {
    std::vector<Task> tasks;
    size_t done = 0;
    int64_t clock = 0;
    std::array<std::deque<Sent>, 2> sends;  // Forward and backward.
  };

  bool advance(int64_t index) {
    Stage& stage = stages_[index];
    const auto is_full = [&](const auto& lane) {
      return std::ssize(lane) > shape_.sends_in_flight();
    };
    if (stage.done == stage.tasks.size() || std::ranges::any_of(stage.sends, is_full)) return false;
    const Task task = stage.tasks[stage.done];
    const int64_t chunk = task.chunk * shape_.stages + index;
    const int64_t step = task.kind == kForward ? 1 : -1;
    const size_t lane = task.kind == kForward ? 0 : 1;
    const auto talks_to = [&](int64_t other) {
      return task.kind != kWeightGradients && other >= 0 && other < shape_.stages * shape_.chunks;
    };
    if (talks_to(chunk - step)) {
      std::deque<Sent>& incoming = stages_[(chunk - step) % shape_.stages].sends[lane];
      if (incoming.empty()) return false;
      EXPECT_EQ(incoming.front().micro_batch, task.micro_batch);
      EXPECT_EQ(incoming.front().to_chunk, chunk);
      stage.clock = std::max(stage.clock, incoming.front().time);
      incoming.pop_front();
    }
    stage.clock += task.kind == kBackward && !shape_.defers_weights(index) ? 2 : 1;
    if (talks_to(chunk + step))
      stage.sends[lane].push_back({task.micro_batch, chunk + step, stage.clock});
    ++stage.done;
    return true;
  }

  PipelineShape shape_;
  std::vector<Stage> stages_;
};

void expect_each_task_once_and_in_order(const PipelineShape& shape, int64_t stage,
                                        int64_t micro_batches) {
  const int64_t kinds = shape.defers_weights(stage) ? 3 : 2;
  std::vector<int64_t> seen(micro_batches * shape.chunks);
  for (const Task& task : training_schedule(shape, stage, micro_batches)) {
    EXPECT_EQ(seen.at(task.micro_batch * shape.chunks + task.chunk)++, static_cast<int>(task.kind));
  }
  EXPECT_EQ(seen, std::vector<int64_t>(seen.size(), kinds));
}

TEST(Schedule, NeverDeadlocksOrMixesUpMessages) {
  for (int64_t stages = 1; stages <= 8; ++stages) {
    for (int64_t chunks = 1; chunks <= (stages > 1 ? 4 : 1); ++chunks) {
      for (int64_t count = 1; count <= 3 * stages + 1; ++count) {
        SCOPED_TRACE(testing::Message() << stages << " stages, " << chunks << " chunks, " << count);
        ASSERT_TRUE(Simulation({stages, chunks}, count, /*trains=*/false).finish());
        for (const int form : {0, 1, 2, 3}) {
          const PipelineShape shape{stages, chunks, form % 2 == 1, form >= 2};
          ASSERT_TRUE(Simulation(shape, count, /*trains=*/true).finish());
          expect_each_task_once_and_in_order(shape, stages - 1, count);
        }
      }
    }
  }
}

/// Whether all stages finish if each waits, before any pass, until the other side of every message
/// that it has posted is posted too. A GPU does so whenever it loads a kernel.
bool survives_device_waits(const PipelineShape& shape, const ScheduleOfStage& schedule) {
  using Message = std::array<int64_t, 3>;  // Direction, micro-batch, and the chunk that it goes to.
  struct Stage {
    std::vector<Task> tasks;
    size_t done = 0;
    std::set<Message> posted;
  };
  std::vector<Stage> stages(shape.stages);
  for (int64_t i = 0; i < shape.stages; ++i) stages[i].tasks = schedule(i);
  std::map<Message, int> sides;
  const auto advance = [&](Stage& stage, int64_t index) {
    if (stage.done == stage.tasks.size()) return false;
    const auto [kind, micro_batch, own_chunk] = stage.tasks[stage.done];
    const int64_t chunk = own_chunk * shape.stages + index;
    const int64_t step = kind == kForward || kind == kReceiveActivations ? 1 : -1;
    const auto post = [&](int64_t from) {
      const auto exists = [&](int64_t i) { return i >= 0 && i < shape.stages * shape.chunks; };
      if (kind == kWeightGradients || !exists(from) || !exists(from + step)) return;
      const Message message{step, micro_batch, from + step};
      if (stage.posted.insert(message).second) ++sides[message];
    };
    post(chunk - step);
    if (kind != kReceiveActivations && kind != kReceiveGradients) {
      if (std::ranges::any_of(stage.posted, [&](const Message& one) { return sides[one] < 2; }))
        return false;
      post(chunk);
    }
    ++stage.done;
    return true;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (int64_t i = 0; i < shape.stages; ++i) moved |= advance(stages[i], i);
  }
  return std::ranges::all_of(stages, [](const Stage& one) { return one.done == one.tasks.size(); });
}

TEST(Schedule, SurvivesAGpuThatWaitsForAllItsStreams) {
  const PipelineShape interleaved{2, 2};
  ASSERT_FALSE(survives_device_waits(interleaved, [&](int64_t stage) {
    return training_schedule(interleaved, stage, 4);
  })) << "without the receives that are posted ahead";
  for (int64_t stages = 2; stages <= 5; ++stages) {
    for (int64_t chunks = 1; chunks <= 3; ++chunks) {
      for (int64_t count = 1; count <= 3 * stages + 1; ++count) {
        for (const int form : {0, 1, 2, 3, 4}) {
          const PipelineShape shape{stages, chunks, form % 2 == 1, form >= 3};
          const auto plain = [&](int64_t stage) {
            return form == 2 ? inference_schedule(shape, count)
                             : training_schedule(shape, stage, count);
          };
          ASSERT_TRUE(survives_device_waits(shape, with_receives(shape, count, plain)))
              << stages << " stages, " << chunks << " chunks, " << count << ", form " << form;
        }
      }
    }
  }
}

/// The ticks that 24 more micro-batches add, if no message starts before its receive is posted.
double further_ticks(const PipelineShape& shape, double message) {
  const auto end_of = [&](int64_t count) {
    const auto plain = [&](int64_t stage) { return training_schedule(shape, stage, count); };
    const std::vector<StageTimes> times(shape.stages, {.message = message});
    return simulate_pipeline(shape, count, with_receives(shape, count, plain), times)[0].back().end;
  };
  return end_of(48) - end_of(24);
}

TEST(Schedule, PostsReceivesSoEarlyThatMessagesWithinItsSlackCostNothing) {
  EXPECT_EQ(further_ticks({2, 1}, 1), 24 * (3 + 1)) << "plain 1F1B has no slack";
  EXPECT_EQ(further_ticks({.stages = 2, .is_eager = true}, 1.5), 24 * 3);
  EXPECT_EQ(further_ticks({.stages = 4, .is_eager = true}, 1), 24 * 3);
  EXPECT_EQ(further_ticks({2, 2}, 1), 24 * 6);
  EXPECT_EQ(further_ticks({4, 2}, 1), 24 * 6);
}

TEST(Schedule, HasTheBubblesOfThePapers) {
  const auto idle_time = [](const PipelineShape& shape) {
    return Simulation(shape, 16, /*trains=*/true).finish().value() - 3 * shape.chunks * 16;
  };
  EXPECT_EQ(idle_time({4, 1}), 3 * (4 - 1));
  EXPECT_EQ(idle_time({.stages = 4, .is_eager = true}), 3 * (4 - 1));
  EXPECT_EQ(idle_time({4, 2}), 3 * (4 - 1)) << "in passes of chunks that are half the size";
  EXPECT_EQ(idle_time({.stages = 4, .zero_bubble = true}), 4 - 1) << "a third of 1F1B's";
}

}  // namespace
}  // namespace megalith
