#include "comm/world.h"

#include "base/error.h"

namespace megalith {

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  // The exit status, then the message.
  std::string failure;
  try {
    action();
  } catch (const InputError& error) {
    failure = fmt::format("2{}", error.what());
  } catch (const std::exception& error) {
    failure = fmt::format("1{}", error.what());
  }
  if (sum(failure.empty() ? 0 : 1) == 0) return;
  for (const std::string& first : exchange(failure)) {
    if (first.starts_with('2')) throw InputError(first.substr(1));
    if (first.starts_with('1')) throw Error(first.substr(1));
  }
}

}  // namespace megalith
