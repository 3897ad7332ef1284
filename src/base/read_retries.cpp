#include "base/read_retries.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/machine.h"

namespace megalith {

bool is_permission_error(int number) { return number == EACCES || number == EPERM; }

bool is_io_error(int number) {
  constexpr std::array kPathErrors = {0, ENOENT, ENOTDIR, EISDIR, ELOOP, ENAMETOOLONG};
  return !is_permission_error(number) && std::ranges::count(kPathErrors, number) == 0;
}

void retry_reading(const std::function<void()>& read) {
  constexpr int kMaxTries = 4;
  std::chrono::milliseconds pause(200);
  for (int tries = 1;; ++tries, pause *= 3) {
    try {
      errno = 0;
      return read();
    } catch (const InputError& error) {
      if (!is_io_error(errno)) throw;
      if (tries == kMaxTries) {
        fail("the host {} {}, in {} tries; check its file system, and start the job again",
             host_name(), error.what(), tries);
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace megalith
