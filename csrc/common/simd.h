// Vectors for the instruction set that this translation unit is compiled for, named by LWOT_BACKEND.
#pragma once

#include <utility>

#include "common/portable.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Marks the arithmetic that is shared with the CUDA kernels.
#define LWOT_KERNEL LWOT_INLINE

namespace lwot::LWOT_BACKEND {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using LaneSequence = std::make_integer_sequence<int, kLanes>;

// Hides how a pointer was derived. Left alone, GCC keeps offsets in more registers than there are.
template <class Pointer>
LWOT_INLINE Pointer opaque(Pointer pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

LWOT_INLINE Vector broadcast(float value) { return value - Vector{}; }

LWOT_INLINE Vector load(const float* from) {
  Vector value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

LWOT_INLINE void store(float* to, Vector value) {
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = value;
}

LWOT_INLINE bool any_sign_bit(Vector value) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(value));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(value);
#else
  const Integers bits = Integers(value);
  return (bits[0] | bits[1] | bits[2] | bits[3]) < 0;
#endif
}

// b, where either is NaN.
LWOT_INLINE Vector maximum(Vector a, Vector b) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xFFFF, a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

// NaN stays NaN, so that divergence shows.
LWOT_INLINE Vector nonnegative(Vector value) { return maximum(Vector{}, value); }

template <int... lane>
LWOT_INLINE Integers lane_numbers(std::integer_sequence<int, lane...>) {
  return Integers{lane...};
}
LWOT_INLINE Integers lane_numbers() { return lane_numbers(LaneSequence{}); }

struct AllLanes {
  LWOT_INLINE Vector load(const float* from) const { return LWOT_BACKEND::load(from); }
  LWOT_INLINE void store(float* to, Vector value) const { LWOT_BACKEND::store(to, value); }
  LWOT_INLINE Vector keep(Vector value) const { return value; }
};

// The first `count` lanes. Memory past them is never touched, and loads as zero.
struct FirstLanes {
  int count;

  LWOT_INLINE Vector keep(Vector value) const { return lane_numbers() < count ? value : Vector{}; }
#if defined(__AVX512F__)
  LWOT_INLINE __mmask16 mask() const { return __mmask16((1u << count) - 1); }
  LWOT_INLINE Vector load(const float* from) const { return _mm512_maskz_loadu_ps(mask(), from); }
  LWOT_INLINE void store(float* to, Vector value) const { _mm512_mask_storeu_ps(to, mask(), value); }
#elif defined(__AVX2__)
  LWOT_INLINE __m256i mask() const { return __m256i(lane_numbers() < count); }
  LWOT_INLINE Vector load(const float* from) const { return _mm256_maskload_ps(from, mask()); }
  LWOT_INLINE void store(float* to, Vector value) const { _mm256_maskstore_ps(to, mask(), value); }
#else
  LWOT_INLINE Vector load(const float* from) const {
    Vector value{};
    for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
    return value;
  }
  LWOT_INLINE void store(float* to, Vector value) const {
    for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
  }
#endif
};

// visit(offset, lanes) over `count` consecutive floats.
template <class Visit>
LWOT_INLINE void each_vector(Index count, Visit visit) {
  Index offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(offset, AllLanes{});
  if (offset < count) visit(offset, FirstLanes{int(count - offset)});
}

LWOT_INLINE void copy(float* to, const float* from, Index count) {
  each_vector(count, [=](Index i, auto lanes) { lanes.store(to + i, lanes.load(from + i)); });
}

LWOT_INLINE void clear(float* to, Index count) {
  if (count > 0) __builtin_memset(to, 0, count * sizeof(float));
}

LWOT_INLINE float sum_lanes(Vector value) {
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += value[lane];
  return total;
}

LWOT_INLINE Vector square_root(Vector value) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, value);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#else
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
#endif
}

// 1 / sqrt(value) for positive values, to about an ulp.
LWOT_INLINE Vector inverse_root(Vector value) {
#if defined(__AVX512F__)
  const Vector guess = _mm512_maskz_rsqrt14_ps(0xFFFF, value);
  return guess + 0.5f * guess * (1.0f - value * guess * guess);
#else
  return 1.0f / square_root(value);
#endif
}

// Lane i of the result is lane Pick::source(i) of a followed by b.
template <class Pick, int... lane>
LWOT_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::source(lane)...);
#else
  return __builtin_shuffle(a, b, Integers{Pick::source(lane)...});
#endif
}

// Gives the kLanes lanes, from `first` on, of one vector followed by another.
class LaneShift {
  Integers sources_;

 public:
  LWOT_INLINE explicit LaneShift(int first) : sources_(lane_numbers() + first) {}

  LWOT_INLINE Vector operator()(Vector a, Vector b) const {
#if defined(__AVX512F__)
    return _mm512_permutex2var_ps(a, __m512i(sources_), b);
#elif defined(__AVX2__)
    return _mm256_permutevar8x32_ps(lane_numbers() < sources_[0] ? b : a, __m256i(sources_));
#else
    const Vector both[2] = {a, b};
    return load(reinterpret_cast<const float*>(both) + sources_[0]);
#endif
  }
};

// Within each group of four lanes, interleaves one half of a's with that half of b's.
template <int half>
struct Interleave {
  static constexpr int source(int lane) { return lane / 4 * 4 + 2 * half + lane % 4 / 2 + lane % 2 * kLanes; }
};

// Takes the even (half 0) or odd (half 1) runs of `run` lanes from a and b in turn.
template <int run, int half>
struct Exchange {
  static constexpr int source(int lane) { return (lane & ~run) + half * run + (lane & run ? kLanes : 0); }
};

template <class Low, class High, int distance>
LWOT_INLINE void shuffle_pairs(Vector (&rows)[kLanes]) {
  LWOT_UNROLL
  for (int row = 0; row < kLanes; ++row) {
    if (row & distance) continue;
    const Vector a = rows[row], b = rows[(row + distance) % kLanes];
    rows[row] = shuffle<Low>(a, b, LaneSequence{});
    rows[(row + distance) % kLanes] = shuffle<High>(a, b, LaneSequence{});
  }
}

LWOT_INLINE void transpose(Vector (&rows)[kLanes]) {
  shuffle_pairs<Interleave<0>, Interleave<1>, 2>(rows);
  shuffle_pairs<Interleave<0>, Interleave<1>, 1>(rows);
  if constexpr (kLanes > 4) shuffle_pairs<Exchange<4, 0>, Exchange<4, 1>, 4>(rows);
  if constexpr (kLanes > 8) shuffle_pairs<Exchange<8, 0>, Exchange<8, 1>, 8>(rows);
}

}  // namespace lwot::LWOT_BACKEND
