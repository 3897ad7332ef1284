// The ranks of a very large job as coroutines of one thread, which exchange only text. A rank runs
// until it waits for a text that has not been sent yet.
#pragma once

#include <ucontext.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/integers.h"
#include "comm/heartbeat.h"
#include "comm/tree_world.h"

namespace megalith {

class Fibers {
 public:
  /// Runs `action` on every rank. An exception ends the process.
  Fibers(int ranks, int ranks_per_host, std::function<void(World&)> action)
      : ranks_per_host_(ranks_per_host), action_(std::move(action)), fibers_(ranks) {
    current = this;
    for (int rank = 0; rank < ranks; ++rank) {
      Fiber& fiber = fibers_[rank];
      getcontext(&fiber.context);
      fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
      fiber.context.uc_link = &scheduler_;
      makecontext(&fiber.context, [] { current->run_rank(); }, 0);
      ready_.push_back(rank);
    }
    for (; !ready_.empty(); ready_.pop_front())
      swapcontext(&scheduler_, &fibers_[ready_.front()].context);
    expect(finished_ == ranks, "all ranks finish");
  }

 private:
  static constexpr size_t kStackBytes = 256 * kKiB;
  static inline Fibers* current = nullptr;  // makecontext() cannot pass a pointer.

  struct Fiber {
    ucontext_t context{};
    std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
    std::multimap<int, std::string> inbox;
    int waits_for = TreeWorld::kNobody;
  };

  class FiberWorld final : public TreeWorld {
   public:
    FiberWorld(Fibers& all, int rank)
        : TreeWorld(static_cast<int>(all.fibers_.size()), rank, std::make_shared<Heartbeat>(),
                    std::to_string(rank / all.ranks_per_host_)),
          all_(all) {}

    std::string send_receive(int to, const std::string& text, int from) override {
      if (to != kNobody) {
        Fiber& receiver = all_.fibers_[to];
        receiver.inbox.emplace(rank(), text);
        if (receiver.waits_for == rank()) {
          receiver.waits_for = kNobody;
          all_.ready_.push_back(to);
        }
      }
      if (from == kNobody) return "";
      Fiber& own = all_.fibers_[rank()];
      if (!own.inbox.contains(from)) {
        own.waits_for = from;
        swapcontext(&own.context, &all_.scheduler_);
      }
      return std::move(own.inbox.extract(own.inbox.lower_bound(from)).mapped());
    }

   private:
    Fibers& all_;
  };

  void run_rank() {
    FiberWorld world(*this, ready_.front());
    action_(world);
    ++finished_;
  }

  int ranks_per_host_;
  std::function<void(World&)> action_;
  std::vector<Fiber> fibers_;
  std::deque<int> ready_;
  ucontext_t scheduler_{};
  int finished_ = 0;
};

}  // namespace megalith
