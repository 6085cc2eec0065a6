// A fibre runs until it has to wait. Successive blocks start from opposite ends, so that a missing barrier
// shows as a wrong result whichever way the data flows.
#include <ucontext.h>

#include <memory>
#include <stdexcept>

#include "common/gpu.h"

namespace lwot::gpu {
namespace {

constexpr int kWarps = kBlock / kWarp;

struct Barrier {
  int arrived = 0;
  Index round = 0;
};

struct Fibre {
  ucontext_t context;
  const Barrier* awaited;
  Index awaited_round;
  bool finished;
  alignas(16) char stack[48 << 10];

  bool can_run() const { return !finished && (!awaited || awaited->round != awaited_round); }
};

struct Block {
  ucontext_t scheduler;
  Fibre fibres[kBlock];
  Barrier barrier, warp_barriers[kWarps];
  float summands[2][kBlock];  // alternate rounds, since a thread may be one sum ahead of its warp
  const std::function<void(Index)>* body;
  Index index, runs = 0;
  int running;
};

Block& block() {
  static thread_local const auto instance = std::make_unique<Block>();
  return *instance;
}

void wait_at(Barrier& barrier, int threads) {
  Fibre& fibre = block().fibres[block().running];
  fibre.awaited = &barrier;
  fibre.awaited_round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, barrier.round + 1};
  swapcontext(&fibre.context, &block().scheduler);
}

void run_thread() {
  (*block().body)(block().index);
  block().fibres[block().running].finished = true;
}

void run_block(Block& state) {
  state.barrier = {};
  for (Barrier& barrier : state.warp_barriers) barrier = {};
  for (Fibre& fibre : state.fibres) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
    fibre.context.uc_link = &state.scheduler;
    makecontext(&fibre.context, run_thread, 0);
    fibre.awaited = nullptr;
    fibre.finished = false;
  }
  const bool backwards = state.runs++ % 2;
  for (bool progress = true; progress;) {
    progress = false;
    for (int turn = 0; turn < kBlock; ++turn) {
      state.running = backwards ? kBlock - 1 - turn : turn;
      if (!state.fibres[state.running].can_run()) continue;
      swapcontext(&state.scheduler, &state.fibres[state.running].context);
      progress = true;
    }
  }
  for (const Fibre& fibre : state.fibres) {
    if (!fibre.finished) throw std::logic_error("some threads of a block never reached a barrier");
  }
}

}  // namespace

int thread_index() { return block().running; }

void block_barrier() { wait_at(block().barrier, kBlock); }

float warp_sum(float value) {
  const int thread = thread_index(), warp = thread / kWarp;
  Barrier& barrier = block().warp_barriers[warp];
  float* summands = block().summands[barrier.round % 2];
  summands[thread] = value;
  wait_at(barrier, kWarp);
  float total = 0;
  for (int lane = 0; lane < kWarp; ++lane) total += summands[warp * kWarp + lane];
  return total;
}

void launch(const Context&, Index blocks, const std::function<void(Index)>& body) {
  block().body = &body;
  for (block().index = 0; block().index < blocks; ++block().index) run_block(block());
}

}  // namespace lwot::gpu
