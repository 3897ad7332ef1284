// Ranks as threads of the test, enough for what exchanges only text and numbers.
#pragma once

#include <barrier>
#include <string>
#include <thread>
#include <vector>

#include "comm/world.h"

namespace megalith {

class ThreadWorld : public World {
 public:
  struct Board {
    explicit Board(int size) : texts(size), barrier(size) {}

    std::vector<std::string> texts;
    std::barrier<> barrier;
  };

  ThreadWorld(Board& board, int rank) : World(std::ssize(board.texts), rank), board_(board) {}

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
      }
    });
  }
  threads.clear();
  return failures;
}

}  // namespace megalith
