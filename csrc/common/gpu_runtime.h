// The primitives of gpu.h on a GPU. Include gpu.h instead.
#pragma once

#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#define LWOT_KERNEL __device__ __forceinline__
// For a long function with many callers, whose copies would not fit in the instruction cache.
#define LWOT_SUBROUTINE __device__ __noinline__
#define LWOT_SHARED __shared__ __align__(16)

namespace lwot::gpu {

LWOT_KERNEL int thread_index() { return threadIdx.x; }
LWOT_KERNEL void block_barrier() { __syncthreads(); }

// For all the threads of a launch_together.
LWOT_KERNEL void grid_barrier() { cooperative_groups::this_grid().sync(); }

// As many floats as the launch asked for.
LWOT_KERNEL float* shared_floats() {
  extern LWOT_SHARED float memory[];
  return memory;
}

// The value of the lane whose index differs from the caller's in the bits `flipped`. All lanes must call it.
template <class Real>
LWOT_KERNEL Real exchange(Real value, int flipped) {
  return __shfl_xor_sync(~0u, value, flipped);
}

// For a value that all the lanes have. It lets the compiler see that branches on it do not diverge.
LWOT_KERNEL int same_in_warp(int value) { return __shfl_sync(~0u, value, 0); }

// As shared_floats, for a kernel that uses them all over. The compiler would otherwise work the address out
// again at each use, from a special register that is slow to read.
LWOT_KERNEL float* kept_shared_floats() {
  const int address = same_in_warp(int(__cvta_generic_to_shared(shared_floats())));
  return static_cast<float*>(__cvta_shared_to_generic(unsigned(address)));
}

// These are within two units of the last place, for arguments that are not subnormal.
LWOT_KERNEL float inverse_root(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
LWOT_KERNEL float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

LWOT_KERNEL float power_of_two(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

LWOT_KERNEL void expect_aligned(const void*, int) {}  // the hardware checks

// Lets a subroutine use the instructions for global memory, rather than those for any.
LWOT_KERNEL void expect_global(const void* address) { __builtin_assume(__isGlobal(address)); }

// Starts to copy a float from global to shared memory, or a zero if there is none. Even then `from` must be
// an address in global memory. The copy is there after finish_copies.
LWOT_KERNEL void start_copy(float* to, const float* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
               "l"(from), "r"(exists ? 4 : 0));
#else
  *to = exists ? *from : 0.0f;
#endif
}

// Also a barrier for the block.
LWOT_KERNEL void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  block_barrier();
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a later call does not report it again
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline int attribute_of(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline Index multiprocessors(const Context& context) {
  return attribute_of(context.device, cudaDevAttrMultiProcessorCount);
}

// The most floats of shared memory that a block can have, those declared LWOT_SHARED among them.
inline Index shared_limit(const Context& context) {
  return attribute_of(context.device, cudaDevAttrMaxSharedMemoryPerBlockOptin) / Index(sizeof(float));
}

// __grid_constant__ lets a body index its own arrays without a copy in each thread's local memory.
template <class Body>
__global__ void __launch_bounds__(Body::kThreads, Body::kBlocksEach)
    kernel(const __grid_constant__ Body body) {
#if __CUDA_ARCH__ >= 900
  // From Hopper on, a kernel is set up while the one before it runs, and waits here for its results.
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  body(Index(blockIdx.x));
}

// Lets the kernel have all the shared memory. Returns whether its code waits for the kernel before it.
template <class Body>
bool prepare(const Context& context) {
  static thread_local int prepared_device = -1;
  static thread_local bool waits = false;
  if (prepared_device == context.device) return waits;
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel<Body>));
  const int room = int(shared_limit(context) * sizeof(float) - attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
  waits = attributes.ptxVersion >= 90;
  prepared_device = context.device;
  return waits;
}

template <class Body>
void start(const Context& context, Index blocks, const Body& body, Index floats, bool together) {
  if (blocks > INT32_MAX) throw std::length_error("the input needs more than 2^31 CUDA blocks");
  if (blocks == 0) return;
  const bool waits = prepare<Body>(context);
  cudaLaunchAttribute attribute{};
  if (together) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  cudaLaunchConfig_t config{};
  config.gridDim = unsigned(blocks);
  config.blockDim = Body::kThreads;
  config.dynamicSmemBytes = floats * sizeof(float);
  config.stream = static_cast<cudaStream_t>(context.stream);
  config.attrs = &attribute;
  config.numAttrs = together || waits;
  check(cudaLaunchKernelEx(&config, kernel<Body>, body));
}

// Runs body(block) on `blocks` blocks, on the call's stream. Each has `floats` of shared_floats().
template <class Body>
void launch(const Context& context, Index blocks, const Body& body, Index floats = 0) {
  start(context, blocks, body, floats, false);
}

// As launch, for blocks that meet at grid_barrier, and so must all fit on the GPU at once.
template <class Body>
void launch_together(const Context& context, Index blocks, const Body& body, Index floats = 0) {
  start(context, blocks, body, floats, true);
}

}  // namespace lwot::gpu
