// Ranks as threads of the test. They exchange text, numbers and tensors in host memory.
#pragma once

#include <barrier>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/share.h"
#include "comm/world.h"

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

class ThreadWorld : public World {
 public:
  struct Board {
    explicit Board(int size) : texts(size), barrier(size) {}

    std::vector<std::string> texts;
    std::barrier<> barrier;
  };

  ThreadWorld(Board& board, int rank) : World(std::ssize(board.texts), rank), board_(board) {}

  std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& place) override {
    expect(place.size == size(), "a group of threads has all the ranks");
    return std::make_unique<ThreadLink>(*this);
  }

  std::vector<std::string> exchange(const std::string& text) override {
    board_.texts[rank()] = text;
    board_.barrier.arrive_and_wait();
    std::vector<std::string> texts = board_.texts;
    board_.barrier.arrive_and_wait();
    return texts;
  }

  int64_t sum(int64_t number) override {
    int64_t total = 0;
    for (const std::string& text : exchange(std::to_string(number))) total += std::stoll(text);
    return total;
  }

 private:
  Board& board_;
};

/// Runs `action(world)` on each rank, and returns what each threw, or "".
template <class Action>
std::vector<std::string> run_ranks(int size, const Action& action) {
  ThreadWorld::Board board(size);
  std::vector<std::string> failures(size);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        ThreadWorld world(board, rank);
        action(world);
      } catch (const std::exception& error) {
        failures[rank] = error.what();
        board.barrier.arrive_and_drop();  // Or the others would wait for it for ever.
      }
    });
  }
  threads.clear();
  return failures;
}

}  // namespace megalith
