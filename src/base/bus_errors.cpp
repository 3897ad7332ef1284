#include "base/bus_errors.h"

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "base/error.h"

namespace megalith {
namespace {

// The handler can only use globals.
thread_local sigjmp_buf* active_copy = nullptr;
struct sigaction replaced_action{};

void on_bus_error(int number, siginfo_t* cause, void* context) {
  const bool is_fault = cause->si_code > 0;  // Rather than sent with kill().
  if (is_fault && active_copy != nullptr) {
    // Restore the signal mask here, so that a copy needs no system call to save it.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*active_copy, 1);
  }
  sigaction(number, &replaced_action, nullptr);
  if (!is_fault) std::raise(number);  // A real fault recurs on return.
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
    active_copy = nullptr;
    return false;
  }
  active_copy = &start;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, from, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  active_copy = nullptr;
  return true;
}

void read_mapped(const Path& path, std::string_view bytes, void* to) {
  if (bytes.empty() || copy_mapped_bytes(to, bytes.data(), bytes.size())) return;
  errno = EIO;
  refuse("cannot read {}: {}", path.string(), system_reason());
}

std::string read_mapped(const Path& path, std::string_view bytes) {
  std::string copy(bytes.size(), ' ');
  read_mapped(path, bytes, copy.data());
  return copy;
}

}  // namespace megalith
