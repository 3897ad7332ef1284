#include "comm/world.h"

#include "comm/failure.h"

namespace megalith {

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  const Failure own = attempt(action);
  if (sum(own ? 1 : 0) > 0) raise_again(failure_of_job(exchange(to_text(own))));
}

}  // namespace megalith
