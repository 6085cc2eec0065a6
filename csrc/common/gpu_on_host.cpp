// A fibre runs until it has to wait. Successive blocks start from opposite ends, so that a missing barrier
// shows as a wrong result whichever way the data flows. Shared memory starts as NaN.
#include <pthread.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

#include "common/gpu.h"

namespace lwot::gpu {
namespace {

void expect(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "a GPU would fail here: %s\n", fault);
  std::abort();
}

struct Barrier {
  int arrived = 0;
  Index round = 0;
};

struct Copy {
  float* to;
  float value;
};

struct Fibre {
  ucontext_t context;
  const Barrier* awaited;
  Index awaited_round;
  bool finished;
  std::vector<Copy> copies;  // started, and not yet waited for
  alignas(16) char stack[48 << 10];

  bool can_run() const { return !finished && (!awaited || awaited->round != awaited_round); }
};

struct RunningBlock {
  ucontext_t scheduler;
  Fibre fibres[kLargestBlock];
  Barrier barrier, warp_barriers[kLargestBlock / kWarp];
  Offer offers[2][kLargestBlock];  // alternate rounds, since a thread may be one ahead of its warp
  std::vector<float> shared;
  const Launch* launch;
  pthread_barrier_t* grid;
  Index index, runs = 0;
  int running;
};

RunningBlock& block() {
  static thread_local const std::unique_ptr<RunningBlock> instance(new RunningBlock);
  return *instance;
}

Fibre& fibre() { return block().fibres[block().running]; }

void wait_at(Barrier& barrier, int threads) {
  Fibre& waiting = fibre();
  waiting.awaited = &barrier;
  waiting.awaited_round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, barrier.round + 1};
  swapcontext(&waiting.context, &block().scheduler);
}

void run_thread() {
  block().launch->body(block().index);
  fibre().finished = true;
}

void run_block(const Launch& launch, Index index, pthread_barrier_t* grid) {
  RunningBlock& state = block();
  state.launch = &launch;
  state.index = index;
  state.grid = grid;
  state.shared = std::vector<float>(launch.floats, NAN);
  state.barrier = {};
  for (Barrier& barrier : state.warp_barriers) barrier = {};
  for (int thread = 0; thread < launch.threads; ++thread) {
    Fibre& fibre = state.fibres[thread];
    getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
    fibre.context.uc_link = &state.scheduler;
    makecontext(&fibre.context, run_thread, 0);
    fibre.awaited = nullptr;
    fibre.finished = false;
  }
  const bool backwards = (grid ? index : state.runs++) % 2;
  for (bool progress = true; progress;) {
    progress = false;
    for (int turn = 0; turn < launch.threads; ++turn) {
      state.running = backwards ? launch.threads - 1 - turn : turn;
      if (!fibre().can_run()) continue;
      swapcontext(&state.scheduler, &fibre().context);
      progress = true;
    }
  }
  for (int thread = 0; thread < launch.threads; ++thread) {
    expect(state.fibres[thread].finished, "some threads of a block never reached a barrier");
    expect(state.fibres[thread].copies.empty(), "a copy was never waited for");
  }
}

}  // namespace

int thread_index() { return block().running; }

void block_barrier() { wait_at(block().barrier, block().launch->threads); }

void grid_barrier() {
  expect(block().grid, "only launch_together has a grid barrier");
  block_barrier();
  if (thread_index() == 0) pthread_barrier_wait(block().grid);
  block_barrier();
}

float* shared_floats() { return block().shared.data(); }

void expect_aligned(const void* address, int bytes) {
  expect(reinterpret_cast<std::uintptr_t>(address) % bytes == 0, "a misaligned address");
}

void start_copy(float* to, const float* from, bool exists) {
  *to = NAN;
  fibre().copies.push_back({to, exists ? *from : 0.0f});
}

void finish_copies() {
  for (const Copy& copy : fibre().copies) *copy.to = copy.value;
  fibre().copies.clear();
  block_barrier();
}

const Offer* offer_to_warp(const Offer& offer) {
  const int thread = thread_index();
  Barrier& barrier = block().warp_barriers[thread / kWarp];
  Offer* offers = block().offers[barrier.round % 2];
  offers[thread] = offer;
  wait_at(barrier, kWarp);
  return offers + thread / kWarp * kWarp;
}

void start(const Context& context, const Launch& launch) {
  expect(launch.floats <= shared_limit(context), "too much shared memory");
  if (!launch.together) {
    for (Index index = 0; index < launch.blocks; ++index) run_block(launch, index, nullptr);
    return;
  }
  pthread_barrier_t grid;
  pthread_barrier_init(&grid, nullptr, unsigned(launch.blocks));
  std::vector<std::thread> threads;
  for (Index index = 0; index < launch.blocks; ++index) threads.emplace_back(run_block, launch, index, &grid);
  for (std::thread& thread : threads) thread.join();
  pthread_barrier_destroy(&grid);
}

}  // namespace lwot::gpu
