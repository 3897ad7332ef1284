// Benchmark tasks: their files, and the token sequences that score them. Tokenization, truncation
// and rolling windows are those of the LM Evaluation Harness (lm-eval).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/world.h"
#include "models/model_config.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

struct BenchmarkTask {
  enum class Kind { kMultipleChoice, kLastWord, kText };

  /// Asks for the log-probability of the targets, which the last inputs predict.
  struct Request {
    std::vector<int32_t> source;  ///< For an encoder.
    std::vector<int32_t> inputs;
    std::vector<int32_t> targets;
  };

  /// Each choice has one request, in the order of the questions.
  struct Question {
    std::vector<int64_t> choice_lengths;  ///< In characters.
    std::vector<int64_t> answers;
  };

  std::string name;  ///< The stem of its file.
  Kind kind = Kind::kMultipleChoice;
  int64_t items = 0;
  std::vector<Request> requests;
  std::vector<Question> questions;
  int64_t bytes = 0;  ///< Of all texts.
  int64_t words = 0;
};

/// The model that is to be scored.
struct TaskModel {
  const ModelConfig& config;
  const Tokenizer* tokenizer = nullptr;
  int64_t seq_length = 0;
  std::optional<int32_t> decoder_start;  ///< By default the tokenizer's.
};

/// Refuses a bad line, two tasks of one name, a missing tokenizer and BERT, in the name of `flag`.
/// All ranks call it.
std::vector<BenchmarkTask> read_tasks(World& world, std::span<const std::string> paths,
                                      const TaskModel& model, std::string_view flag);

}  // namespace megalith
