#include "megalith/megalith.h"

#include <cmath>
#include <exception>
#include <utility>

#include "comm/failure.h"
#include "config/commands.h"
#include "library/stepped_run.h"

namespace megalith {
namespace {

Metrics numbers_of(const nlohmann::ordered_json& line) {
  Metrics metrics;
  for (const auto& [key, value] : line.items()) {
    if (value.is_boolean()) metrics[key] = value.get<bool>() ? 1 : 0;
    if (value.is_number()) metrics[key] = value.get<double>();
    if (value.is_null()) metrics[key] = NAN;
  }
  return metrics;
}

}  // namespace

class Training::State {
 public:
  explicit State(const Flags& flags) : run_(flags) {}

  /// Whether the run is still open and no exception is propagating.
  bool is_left_open() const { return run_.is_open() && std::uncaught_exceptions() == exceptions_; }

  /// Refuses a run that has been moved away.
  static SteppedRun& run_of(const std::unique_ptr<State>& state) {
    if (!state) refuse_ended_run();
    return state->run_;
  }

 private:
  int exceptions_ = std::uncaught_exceptions();
  SteppedRun run_;
};

Training::Training(const Flags& flags) : state_(std::make_unique<State>(flags)) {}

Training::Training(Training&& other) noexcept = default;

Training& Training::operator=(Training&& other) noexcept {
  Training leaving(std::move(other));
  std::swap(state_, leaving.state_);
  return *this;
}

Training::~Training() {
  if (!state_ || !state_->is_left_open()) return;
  if (const Failure failure = attempt([&] { finish(); })) print_error(failure.message);
}

std::optional<Metrics> Training::step() {
  const std::optional<nlohmann::ordered_json> line = State::run_of(state_).step();
  return line ? std::optional(numbers_of(*line)) : std::nullopt;
}

Metrics Training::evaluate() { return numbers_of(State::run_of(state_).evaluate()); }

std::string Training::save() { return State::run_of(state_).save(); }

bool Training::finish() { return State::run_of(state_).finish(); }

std::string generate(const Flags& flags) {
  std::string text;
  translate_exceptions(
      [&] { generate_from_flags(flags, [&](std::string_view piece) { text += piece; }); });
  return text;
}

}  // namespace megalith
