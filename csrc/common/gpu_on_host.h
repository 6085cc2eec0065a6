// The primitives of gpu.h for a test build with no GPU; gpu_runtime.h says what each does. A block's threads
// are fibres. Blocks run one after another, or on a thread each if they must run together.
#pragma once

#include <cstring>
#include <functional>

#define LWOT_KERNEL inline
#define LWOT_SUBROUTINE inline
#define LWOT_SHARED alignas(16) static thread_local

namespace lwot::gpu {

int thread_index();
void block_barrier();
void grid_barrier();
float* shared_floats();
void expect_aligned(const void* address, int bytes);
inline float* kept_shared_floats() { return shared_floats(); }
inline int same_in_warp(int value) { return value; }
inline void expect_global(const void*) {}
void start_copy(float* to, const float* from, bool exists);
void finish_copies();

inline float inverse_root(float value) { return 1.0f / sqrtf(value); }
inline float power_of_two(float value) { return exp2f(value); }
inline float reciprocal(float value) { return 1.0f / value; }

// Every lane offers some bytes, and gets those of the whole warp, until its next call.
struct Offer {
  float values[6];
};
const Offer* offer_to_warp(const Offer& offer);

template <class Real>
Real exchange(Real value, int flipped) {
  Offer offer{};
  std::memcpy(&offer, &value, sizeof value);
  std::memcpy(&value, offer_to_warp(offer) + (thread_index() % kWarp ^ flipped), sizeof value);
  return value;
}

// So few that tiny inputs reach the variants which a real GPU keeps for large ones.
inline Index multiprocessors(const Context&) { return 2; }
inline Index shared_limit(const Context&) { return (64 << 10) / sizeof(float); }  // as on Turing

struct Launch {
  Index blocks, floats;
  int threads;
  bool together;
  std::function<void(Index)> body;
};
void start(const Context& context, const Launch& launch);

template <class Body>
void launch(const Context& context, Index blocks, const Body& body, Index floats = 0) {
  start(context, {blocks, floats, Body::kThreads, false, body});
}

template <class Body>
void launch_together(const Context& context, Index blocks, const Body& body, Index floats = 0) {
  start(context, {blocks, floats, Body::kThreads, true, body});
}

}  // namespace lwot::gpu
