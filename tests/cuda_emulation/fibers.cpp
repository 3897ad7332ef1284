// Fibers start with makecontext, and then switch with the compiler's own setjmp and longjmp, which
// take a few instructions. Most of the emulation's time goes into these switches.
#include "fibers.h"

#include <ucontext.h>
#include <vector_types.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

namespace megalith::gpu {

thread_local uint4 dynamic_shared_memory[emulation::kMaxSharedBytes / sizeof(uint4)];

}  // namespace megalith::gpu

namespace megalith::emulation {
namespace {

constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackBytes = 65'536 + 320;  // The odd part spreads stacks over the cache's sets.

enum class State { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

using JumpBuffer = void* [5];

struct Fiber {
  State state = State::kDone;
  bool exists = false;
  JumpBuffer context;
};

std::array<Fiber, kMaxThreads> fibers;
alignas(64) char stacks[kMaxThreads][kStackBytes];
JumpBuffer scheduler;
const std::function<void()>* kernel = nullptr;

/// The jump must not be in the function that saves the context.
[[noreturn, gnu::noinline]] void jump_to(JumpBuffer& context) { __builtin_longjmp(context, 1); }

void pause(State state) {
  Fiber& fiber = fibers[position.thread.x];
  fiber.state = state;
  if (__builtin_setjmp(fiber.context) == 0) jump_to(scheduler);
}

void serve_kernels() {
  for (;;) {
    (*kernel)();
    pause(State::kDone);
  }
}

void start(Fiber& fiber) {
  fiber.exists = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks[position.thread.x], .ss_size = kStackBytes};
  makecontext(&context, serve_kernels, 0);
  setcontext(&context);
}

void resume(Fiber& fiber) {
  position.thread.x = &fiber - fibers.data();
  if (__builtin_setjmp(scheduler) != 0) return;
  if (fiber.exists) jump_to(fiber.context);
  start(fiber);
}

/// Lets the threads go on if they wait at this barrier.
bool release(std::span<Fiber> threads, State barrier) {
  const auto waiting = std::ranges::count(threads, barrier, &Fiber::state);
  if (waiting == 0) return false;
  if (waiting != std::ssize(threads)) {
    std::fputs("some threads wait at a barrier or a shuffle that others never reach\n", stderr);
    std::abort();
  }
  for (Fiber& thread : threads) thread.state = State::kReady;
  return true;
}

void run_warp(std::span<Fiber> lanes) {
  do {
    for (Fiber& lane : lanes) resume(lane);
    ++meetings;
  } while (release(lanes, State::kAtWarpBarrier));
}

void run_block(std::span<Fiber> threads, bool backwards) {
  const size_t warps = threads.size() / kLanes;
  do {
    for (size_t i = 0; i < warps; ++i) {
      run_warp(threads.subspan((backwards ? warps - 1 - i : i) * kLanes, kLanes));
    }
  } while (release(threads, State::kAtBlockBarrier));
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& body) {
  static bool backwards = false;
  backwards = !backwards;
  kernel = &body;
  position.threads.x = threads;
  position.blocks.x = blocks;
  for (unsigned i = 0; i < blocks; ++i) {
    position.block.x = backwards ? blocks - 1 - i : i;
    std::memset(gpu::dynamic_shared_memory, 0xff, shared_bytes);
    run_block(std::span(fibers).first(threads), backwards != (i % 2 == 1));
  }
}

void wait_for_block() { pause(State::kAtBlockBarrier); }
void wait_for_warp() { pause(State::kAtWarpBarrier); }

}  // namespace megalith::emulation
