// A progress bar with the time left, on standard error if that is a terminal.
#pragma once

#include <chrono>
#include <cstdint>

namespace megalith {

class ProgressBar {
 public:
  /// The run stands at `first` and will end at `last`.
  ProgressBar(int64_t first, int64_t last);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { hide(); }

  void restart_at(int64_t first) {
    first_ = first;
    start_ = Clock::now();
  }

  void show(int64_t iteration, double loss, double tokens_per_second);

  /// Frees the line for other output, until the next show().
  void hide();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t first_;
  int64_t last_;
  bool is_on_terminal_;
  bool is_visible_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace megalith
