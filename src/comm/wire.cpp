#include "comm/wire.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace megalith {

double WireSpeed::seconds(int64_t bytes, int ranks) const {
  return static_cast<double>(bytes) / bytes_per_second + std::ceil(std::log2(ranks)) * latency;
}

double Wire::carry(double ready, double seconds) {
  if (seconds == 0) return ready;
  double start = ready;
  double end = ready + seconds;
  auto next = busy_.upper_bound(ready);
  if (next != busy_.begin() && std::prev(next)->second >= ready) {
    start = std::prev(next)->first;
    end = std::prev(next)->second + seconds;
  }
  for (; next != busy_.end() && next->first < end; next = busy_.erase(next))
    end += next->second - next->first;
  busy_[start] = end;
  return end;
}

size_t WireQueue::post(std::function<double()> ready, double seconds) {
  later_.push_back({std::move(ready), seconds});
  return ends_.size() + later_.size() - 1;
}

double WireQueue::end_of(size_t transfer) {
  for (; ends_.size() <= transfer; later_.pop_front()) {
    const auto& [ready, seconds] = later_.front();
    ends_.push_back(wire_.carry(std::max(ready(), ends_.empty() ? 0 : ends_.back()), seconds));
  }
  return ends_[transfer];
}

}  // namespace megalith
