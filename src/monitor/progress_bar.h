// A progress bar with the time left, on standard error if that is a terminal.
#pragma once

#include <chrono>
#include <cstdint>

namespace megalith {

class ProgressBar {
 public:
  /// The job runs from iteration `first` to `last`.
  ProgressBar(int64_t first, int64_t last);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { hide(); }

  void restart_at(int64_t first) {
    first_ = first;
    start_ = Clock::now();
  }

  void show(int64_t iteration, double loss, double tokens_per_second);

  /// Erases the bar until the next show(), so that other output can be printed.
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
