#include "cluster/stop_signals.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "base/temp_files.h"

namespace megalith {
namespace {

/// `how` is SIG_BLOCK or SIG_UNBLOCK.
void mask_signal(int how, int number) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  pthread_sigmask(how, &signals, nullptr);
}

// A handler can only reach globals.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
std::atomic<int> last_signal = 0;
std::atomic<int64_t> first_interrupt_ms = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

/// One Ctrl-C can arrive twice: from the terminal, and passed on by a launcher.
bool is_second_interrupt() {
  std::timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now_ms = 1000 * time.tv_sec + time.tv_nsec / 1'000'000;
  int64_t first_ms = 0;
  return !first_interrupt_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms >= 1000;
}

void on_signal(int number) {
  last_signal = number;
  if (number == SIGINT && is_second_interrupt()) end_by_signal(SIGINT);
}

}  // namespace

void defer_sigusr1() { mask_signal(SIG_BLOCK, SIGUSR1); }

void catch_stop_signals(std::initializer_list<int> numbers) {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : numbers) {
    sigaction(number, &action, nullptr);
    mask_signal(SIG_UNBLOCK, number);
  }
}

std::string_view caught_stop_signal() {
  const int number = last_signal;
  if (number == 0) return "";
  if (number == SIGTERM) return "SIGTERM";
  return number == SIGUSR1 ? "SIGUSR1" : "SIGINT";
}

}  // namespace megalith
