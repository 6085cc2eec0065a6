// All that a CUDA kernel may use: indices, shared memory, barriers, a warp's sum, and a launch.
// With LWOT_CUDA_ON_HOST the same names come from gpu_on_host.h, and the kernels run on the CPU.
#pragma once

#include "common/portable.h"

namespace lwot::gpu {
constexpr int kWarp = 32, kBlock = 256;  // threads
}

#ifdef LWOT_CUDA_ON_HOST
#include "common/gpu_on_host.h"
#else

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#define LWOT_KERNEL __device__ __forceinline__
#define LWOT_SHARED __shared__ __align__(16)

namespace lwot::gpu {

LWOT_KERNEL int thread_index() { return threadIdx.x; }
LWOT_KERNEL void block_barrier() { __syncthreads(); }
LWOT_KERNEL float inverse_root(float value) { return rsqrtf(value); }

// Every thread of the warp must call it, and each gets the sum.
LWOT_KERNEL float warp_sum(float value) {
  for (int distance = kWarp / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline Index multiprocessors(const Context& context) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, context.device));
  return count;
}

// __grid_constant__ lets a body index its own arrays without a copy in each thread's local memory.
template <class Body>
__global__ void __launch_bounds__(kBlock) kernel(const __grid_constant__ Body body) {
  body(Index(blockIdx.x));
}

// Runs body(block) on `blocks` blocks of kBlock threads, on the call's stream.
template <class Body>
void launch(const Context& context, Index blocks, const Body& body) {
  if (blocks > INT32_MAX) throw std::length_error("the input needs more than 2^31 CUDA blocks");
  if (blocks == 0) return;
  kernel<<<unsigned(blocks), kBlock, 0, static_cast<cudaStream_t>(context.stream)>>>(body);
  check(cudaGetLastError());
}

}  // namespace lwot::gpu
#endif

namespace lwot::gpu {

LWOT_KERNEL float square_root(float value) { return sqrtf(value); }

// NaN stays NaN, so that divergence shows.
LWOT_KERNEL float nonnegative(float value) { return value < 0.0f ? 0.0f : value; }

struct OneLane {
  LWOT_KERNEL float load(const float* from) const { return *from; }
  LWOT_KERNEL void store(float* to, float value) const { *to = value; }
};

// Every thread of the block must call it, and each gets the sum.
LWOT_KERNEL float block_sum(float value) {
  LWOT_SHARED float of_warp[kBlock / kWarp];
  value = warp_sum(value);
  if (thread_index() % kWarp == 0) of_warp[thread_index() / kWarp] = value;
  block_barrier();
  float total = 0;
  for (int warp = 0; warp < kBlock / kWarp; ++warp) total += of_warp[warp];
  block_barrier();
  return total;
}

template <class Visit>
struct EachElement {
  Index count;
  Visit visit;

  LWOT_KERNEL void operator()(Index block) const {
    const Index index = block * kBlock + thread_index();
    if (index < count) visit(index);
  }
};

// Runs visit(index) on `count` threads.
template <class Visit>
void launch_each(const Context& context, Index count, const Visit& visit) {
  launch(context, ceil_div(count, kBlock), EachElement<Visit>{count, visit});
}

}  // namespace lwot::gpu
