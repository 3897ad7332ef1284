#include "monitor/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace megalith {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr const char* kEraseLine = "\r\033[K";

int64_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(int64_t seconds) {
  const std::string days = seconds >= 86400 ? fmt::format("{}d ", seconds / 86400) : "";
  return fmt::format("{}{}:{:02}:{:02}", days, seconds / 3600 % 24, seconds / 60 % 60,
                     seconds % 60);
}

}  // namespace

ProgressBar::ProgressBar(int64_t first, int64_t last)
    : first_(first), last_(last), is_on_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(int64_t iteration, double loss, double tokens_per_second) {
  const Clock::time_point now = Clock::now();
  if (!is_on_terminal_ || (is_visible_ && now - drawn_ < kRedrawInterval)) return;
  const double seconds_per_iteration =
      std::chrono::duration<double>(now - start_).count() / static_cast<double>(iteration - first_);
  const auto seconds_left =
      static_cast<int64_t>(seconds_per_iteration * static_cast<double>(last_ - iteration));
  const std::string text = fmt::format("{}/{}  {} left  loss {:.3f}  {:.0f} tokens/s", iteration,
                                       last_, clock_time(seconds_left), loss, tokens_per_second);
  // A line that wraps could not be erased.
  const int64_t width = terminal_width() - 1;
  const int64_t cells = std::clamp<int64_t>(width - std::ssize(text) - 3, 0, 40);
  const std::string filled(cells * iteration / last_, '=');
  const std::string line = cells > 0 ? fmt::format("[{:<{}}] {}", filled, cells, text) : text;
  std::fprintf(stderr, "%s%.*s", kEraseLine, static_cast<int>(width), line.c_str());
  is_visible_ = true;
  drawn_ = now;
}

void ProgressBar::hide() {
  if (is_visible_) std::fputs(kEraseLine, stderr);
  is_visible_ = false;
}

}  // namespace megalith
