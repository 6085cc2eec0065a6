// What every kernel needs, whether it is compiled for a CPU or a GPU.
#pragma once

#include <cmath>
#include <cstdint>

// Shared functions are always inlined. An out-of-line copy would be compiled once for each instruction
// set under one name, and the linker could hand the AVX-512 copy to the baseline path.
#ifdef __CUDACC__
#define LWOT_INLINE __host__ __device__ __forceinline__
#define LWOT_UNROLL _Pragma("unroll")
#define LWOT_UNROLL_BY(count) LWOT_PRAGMA(unroll count)
#define LWOT_PRAGMA(text) _Pragma(#text)
#else
#define LWOT_INLINE inline __attribute__((always_inline))
#define LWOT_UNROLL _Pragma("GCC unroll 32")
#define LWOT_UNROLL_BY(count)
#endif

namespace lwot {

using Index = std::int64_t;

LWOT_INLINE constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
LWOT_INLINE constexpr Index larger(Index a, Index b) { return a > b ? a : b; }
LWOT_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
LWOT_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// The size of the fewest equal parts of `total` that are each at most `limit`.
LWOT_INLINE constexpr Index even_part(Index total, Index limit) {
  return total <= limit ? larger(total, 1) : ceil_div(total, ceil_div(total, limit));
}

// Floats in a cache line, which is also the widest SIMD vector.
constexpr Index kLine = 16;

// Where and how one native call runs.
struct Context {
  int threads;   // CPU
  int device;    // CUDA
  void* stream;  // CUDA
  // Uninitialised memory on the call's device, from torch's allocator. It lives until the call returns.
  float* (*allocator)(void* owner, Index floats);
  void* owner;

  __attribute__((always_inline)) float* allocate(Index floats) const { return allocator(owner, floats); }
};

}  // namespace lwot
