#include "comm/world.h"

#include "base/error.h"
#include "comm/failure.h"

namespace megalith {

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  const Failure own = attempt(action);
  if (sum(own ? 1 : 0) == 0) return;
  const Failure first = failure_of_job(exchange(to_text(own)));
  if (first.status == kBadInputStatus) throw InputError(first.message);
  throw Error(first.message);
}

}  // namespace megalith
