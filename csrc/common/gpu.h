// All that a CUDA kernel may use. The primitives come from gpu_runtime.h or, with LWOT_CUDA_ON_HOST, from
// gpu_on_host.h, which runs the kernels on the CPU.
//
// A kernel is a *body*: a struct that derives from Block, and whose operator()(block) every thread runs.
#pragma once

#include "common/portable.h"

namespace lwot::gpu {

constexpr int kWarp = 32, kBlock = 256, kLargestBlock = 1024;  // threads

// `blocks_each` blocks must fit on one multiprocessor, which limits a thread's registers.
template <int threads = kBlock, int blocks_each = 1>
struct Block {
  static constexpr int kThreads = threads, kWarps = threads / kWarp, kBlocksEach = blocks_each;
};

// Values that one instruction loads or stores. Their address must be a multiple of their size.
template <class Real, int count>
struct alignas(count * sizeof(Real)) Packed {
  Real values[count];

  LWOT_INLINE Real& operator[](int index) { return values[index]; }
  LWOT_INLINE const Real& operator[](int index) const { return values[index]; }
};
using Pair = Packed<float, 2>;
using Quad = Packed<float, 4>;

}  // namespace lwot::gpu

#ifdef LWOT_CUDA_ON_HOST
#include "common/gpu_on_host.h"
#else
#include "common/gpu_runtime.h"
#endif

namespace lwot::gpu {

LWOT_KERNEL int lane_index() { return thread_index() & (kWarp - 1); }
LWOT_KERNEL int warp_index() { return unsigned(thread_index()) / kWarp; }

LWOT_KERNEL float square_root(float value) { return sqrtf(value); }

// NaN stays NaN, so that divergence shows.
LWOT_KERNEL float nonnegative(float value) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(value));
  return value;
#else
  return value < 0.0f ? 0.0f : value;
#endif
}

// smaller() and larger() without their 64-bit arithmetic.
LWOT_INLINE constexpr int lesser(int a, int b) { return a < b ? a : b; }
LWOT_INLINE constexpr int greater(int a, int b) { return a > b ? a : b; }

// The least `bits` for which 2^bits >= count.
LWOT_INLINE int bits_for(int count) {
#ifdef __CUDA_ARCH__
  return count > 1 ? 32 - __clz(count - 1) : 0;
#else
  return count > 1 ? 32 - __builtin_clz(count - 1) : 0;
#endif
}

// Divides by one multiplication. It is exact while the number times the divisor is below 2^31.
class Divisor {
 public:
  LWOT_INLINE explicit Divisor(int divisor) : inverse_(0x7FFFFFFFu / unsigned(divisor) + 1) {}
  LWOT_INLINE int quotient(int number) const {
    return int(std::uint64_t(2 * unsigned(number)) * inverse_ >> 32);
  }

 private:
  unsigned inverse_;
};

template <int count, class Real>
LWOT_KERNEL Packed<Real, count> load(const Real* from) {
  expect_aligned(from, sizeof(Packed<Real, count>));
  return *reinterpret_cast<const Packed<Real, count>*>(from);
}

template <int count, class Real>
LWOT_KERNEL void store(Real* to, const Packed<Real, count>& values) {
  expect_aligned(to, sizeof values);
  *reinterpret_cast<Packed<Real, count>*>(to) = values;
}

struct OneLane {
  LWOT_KERNEL float load(const float* from) const { return *from; }
  LWOT_KERNEL void store(float* to, float value) const { *to = value; }
};

// Every thread of the warp must call it, and each gets the sum over its run of `lanes`, a power of two.
template <class Real>
LWOT_KERNEL Real warp_sum(Real value, int lanes = kWarp) {
  LWOT_UNROLL
  for (int distance = lanes / 2; distance; distance /= 2) value += exchange(value, distance);
  return value;
}

// Every thread of the block must call it, and each gets the sum.
template <int threads = kBlock>
LWOT_KERNEL float block_sum(float value) {
  LWOT_SHARED float of_warp[threads / kWarp];
  value = warp_sum(value);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  block_barrier();
  const float total = warp_sum(of_warp[lane_index() % (threads / kWarp)], threads / kWarp);
  block_barrier();
  return total;
}

template <class Visit>
struct EachElement : Block<> {
  Index count;
  Visit visit;

  LWOT_KERNEL void operator()(Index block) const {
    const Index index = block * kThreads + thread_index();
    if (index < count) visit(index);
  }
};

// Runs visit(index) on `count` threads.
template <class Visit>
void launch_each(const Context& context, Index count, const Visit& visit) {
  launch(context, ceil_div(count, kBlock), EachElement<Visit>{{}, count, visit});
}

}  // namespace lwot::gpu
