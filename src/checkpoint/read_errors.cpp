#include "checkpoint/read_errors.h"

#include <cerrno>

#include "base/machine.h"

namespace megalith {

void read_stored(const std::function<void()>& read, const std::string& advice) {
  try {
    retry_reading(read);
  } catch (const InputError& error) {
    if (!is_permission_error(errno)) throw DamageError(error.what(), advice);
    refuse("the host {} {}; give this user access to it", host_name(), error.what());
  }
}

}  // namespace megalith
