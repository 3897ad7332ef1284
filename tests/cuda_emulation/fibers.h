// A grid's threads as fibers of one host thread.
//
// A warp runs as far as it can before the next one starts, and the order of warps and of blocks
// is reversed again and again, so code that lacks a barrier reads stale values. Threads that
// do not all reach a barrier or a shuffle end the program.
#pragma once

#include <array>
#include <functional>

namespace megalith::emulation {

inline constexpr int kLanes = 32;

/// The most that every GPU from Ampere on gives a block.
inline constexpr int kMaxSharedBytes = 99 * 1024;

/// CUDA's built-in variables, for the thread that is running.
struct Position {
  struct {
    unsigned x;
  } thread, block, threads, blocks;
};

inline Position position;

/// Calls `body` in every thread. Dynamic shared memory starts as NaN.
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& body);

void wait_for_block();
void wait_for_warp();

/// How many times any warp has met.
inline unsigned meetings = 0;

/// The lanes of a warp meet. Each has `give` fill in its part of a Table, and gets the whole.
template <class Table, class Give>
const Table& meet(const Give& give) {
  // The first lanes reach the next meeting before the last have read from this one.
  static std::array<Table, 2> tables;
  Table& table = tables[meetings % 2];
  give(table, position.thread.x % kLanes);
  wait_for_warp();
  return table;
}

template <class T>
const std::array<T, kLanes>& values_of_lanes(T mine) {
  return meet<std::array<T, kLanes>>([&](auto& values, unsigned lane) { values[lane] = mine; });
}

}  // namespace megalith::emulation
