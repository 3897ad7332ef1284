// Ranks as threads of the test. They exchange text, numbers and tensors in host memory.
#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/share.h"
#include "comm/heartbeat.h"
#include "comm/tree_world.h"

namespace megalith {

/// The collectives of a group that has all the ranks. They are over when start() returns, and they
/// sum only fp32.
class ThreadLink final : public Link {
 public:
  explicit ThreadLink(World& world) : world_(world) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    expect(!is_point_to_point(message), "threads have only collectives");
    if (message.kind == Collective::kAllToAll) {
      all_to_all(message);
    } else {
      gather_or_sum(message);
    }
    return nullptr;
  }

 private:
  static std::string bytes_of(const Tensor& x, const Extent& elements) {
    const int64_t size = size_of(x.type());
    return {x.data<char>() + elements.first * size, static_cast<size_t>(elements.count * size)};
  }

  void gather_or_sum(const Message& message) {
    const int64_t size = message.from.size();
    const Tensor& to = message.to;
    std::string all;
    for (const std::string& part : world_.exchange(bytes_of(message.from, {0, size}))) all += part;
    expect(std::ssize(all) == world_.size() * message.from.bytes(), "all ranks send as much");
    if (message.kind == Collective::kAllGather) {
      all.copy(to.data<char>(), to.bytes());
      return;
    }
    expect(to.type() == DType::kF32, "threads sum only fp32");
    std::vector<float> terms(world_.size() * size);
    std::memcpy(terms.data(), all.data(), all.size());
    const int64_t first = message.kind == Collective::kAllReduce ? 0 : world_.rank() * to.size();
    for (int64_t i = size; i < std::ssize(terms); ++i) terms[i % size] += terms[i];
    std::memcpy(to.data(), &terms[first], to.bytes());
  }

  void all_to_all(const Message& message) {
    std::vector<std::string> incoming;
    for (int receiver = 0; receiver < world_.size(); ++receiver) {
      std::string outgoing;
      for (const auto& [peer, elements] : message.sent) {
        if (peer == receiver) outgoing += bytes_of(message.from, elements);
      }
      std::vector<std::string> texts = world_.exchange(outgoing);
      if (receiver == world_.rank()) incoming = std::move(texts);
    }
    const int64_t size = size_of(message.to.type());
    for (const auto& [peer, elements] : message.received) {
      char* to = message.to.data<char>() + elements.first * size;
      incoming[peer].erase(0, incoming[peer].copy(to, elements.count * size));
    }
  }

  World& world_;
};

class ThreadWorld : public TreeWorld {
 public:
  struct Inbox {
    std::mutex mutex;
    std::condition_variable changed;
    std::multimap<int, std::string> texts;  ///< By their sender, oldest first.
    std::set<int> ended;
  };

  ThreadWorld(std::deque<Inbox>& inboxes, int rank, int ranks_per_host)
      : TreeWorld(static_cast<int>(inboxes.size()), rank, std::make_shared<Heartbeat>(),
                  std::to_string(rank / ranks_per_host)),
        inboxes_(inboxes) {}

  std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& place) override {
    expect(place.size == size(), "a group of threads has all the ranks");
    return std::make_unique<ThreadLink>(*this);
  }

  std::string send_receive(int to, const std::string& text, int from) override {
    if (to != kNobody) {
      Inbox& theirs = inboxes_[to];
      const std::scoped_lock lock(theirs.mutex);
      theirs.texts.emplace(rank(), text);
      theirs.changed.notify_one();
    }
    if (from == kNobody) return "";
    Inbox& own = inboxes_[rank()];
    std::unique_lock lock(own.mutex);
    own.changed.wait(lock, [&] { return own.texts.contains(from) || own.ended.contains(from); });
    if (!own.texts.contains(from)) fail("rank {} has failed alone", from);
    return std::move(own.texts.extract(own.texts.lower_bound(from)).mapped());
  }

  /// Or the others would wait for this rank for ever.
  void announce_failure() const {
    for (Inbox& theirs : inboxes_) {
      const std::scoped_lock lock(theirs.mutex);
      theirs.ended.insert(rank());
      theirs.changed.notify_one();
    }
  }

 private:
  std::deque<Inbox>& inboxes_;
};

/// Runs `action(world)` on each rank, and returns what each threw, or "".
template <class Action>
std::vector<std::string> run_ranks(int size, const Action& action, int ranks_per_host = 1 << 30) {
  std::deque<ThreadWorld::Inbox> inboxes(size);
  std::vector<std::string> failures(size);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadWorld world(inboxes, rank, ranks_per_host);
      try {
        action(world);
      } catch (const std::exception& error) {
        failures[rank] = error.what();
        world.announce_failure();
      }
    });
  }
  threads.clear();
  return failures;
}

}  // namespace megalith
