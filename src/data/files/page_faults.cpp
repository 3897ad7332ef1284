#include "data/files/page_faults.h"

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>

namespace megalith {
namespace {

// A handler can reach nothing but globals.
thread_local sigjmp_buf* copy_under_way = nullptr;
struct sigaction replaced_action{};

void on_bus_error(int number, siginfo_t* cause, void* context) {
  const bool is_fault = cause->si_code > 0;  // And was not sent by a process.
  if (is_fault && copy_under_way != nullptr) {
    // The mask comes back here, so that a copy need not make a system call to save it.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*copy_under_way, 1);
  }
  sigaction(number, &replaced_action, nullptr);
  if (!is_fault) std::raise(number);  // A fault comes again by itself.
}

bool catch_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGBUS, &action, &replaced_action) == 0;
}

}  // namespace

bool copy_mapped_bytes(void* to, const char* from, size_t size) {
  [[maybe_unused]] static const bool is_caught = catch_bus_errors();
  sigjmp_buf start;
  if (sigsetjmp(start, 0) != 0) {
    copy_under_way = nullptr;
    return false;
  }
  copy_under_way = &start;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, from, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  copy_under_way = nullptr;
  return true;
}

}  // namespace megalith
