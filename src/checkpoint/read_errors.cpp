#include "checkpoint/read_errors.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/machine.h"

namespace megalith {
namespace {

bool is_permission_error(int number) { return number == EACCES || number == EPERM; }

}  // namespace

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

void read_stored(const std::function<void()>& read, const std::string& advice) {
  try {
    retry_reading(read);
  } catch (const InputError& error) {
    if (!is_permission_error(errno)) throw DamageError(error.what(), advice);
    refuse("the host {} {}; give this user access to it", host_name(), error.what());
  }
}

}  // namespace megalith
