// The product under every CUDA kernel: 16 x 8 times 8 x 8, by one warp, on the tensor cores.
//
// They keep 11 bits of a factor (TF32). So each float32 is split into those bits and the rest, and three
// products give about 21. They also round sums towards zero, so long sums are kept outside them (Ootomo and
// Yokota, 2022).
//
// With g = lane / 4 and t = lane % 4, a lane holds these entries (row, column):
//   left   (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   right  (t, g), (t + 4, g)
//   sums   (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
// Any order of the rows, the columns or the depth will do, and callers pick one that makes their loads wide.
#pragma once

#include "common/gpu_quad.h"

namespace lwot::gpu {

LWOT_KERNEL int lane_group() { return lane_index() >> 2; }    // g
LWOT_KERNEL int lane_in_group() { return lane_index() & 3; }  // t

#if __CUDA_ARCH__ >= 800

template <int count>
struct Fragment {
  unsigned high[count], low[count];

  // The left factor is rounded and the right is cut, so that the product of the low parts, which is dropped,
  // has no bias.
  LWOT_KERNEL void set(int index, float value) {
    high[index] = (__float_as_uint(value) + (count == 4 ? 0x1000u : 0)) & 0xFFFFE000u;
    low[index] = __float_as_uint(value - __uint_as_float(high[index]));
  }
};

LWOT_KERNEL void add_in_tf32(Quad& sums, const unsigned (&left)[4], const unsigned (&right)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

// For a sum of one or two products.
LWOT_KERNEL void accumulate(Quad& sums, const Fragment<4>& left, const Fragment<2>& right) {
  add_in_tf32(sums, left.low, right.high);
  add_in_tf32(sums, left.high, right.low);
  add_in_tf32(sums, left.high, right.high);
}

#else  // Turing and the host build have no such instruction, so the lanes hand their entries round.

template <int count>
struct Fragment {
  float values[count];

  LWOT_KERNEL void set(int index, float value) { values[index] = value; }
};

LWOT_KERNEL void accumulate(Quad& sums, const Fragment<4>& left, const Fragment<2>& right) {
  const float held[] = {left.values[0], left.values[1],  left.values[2],
                        left.values[3], right.values[0], right.values[1]};
#ifdef LWOT_CUDA_ON_HOST
  const Offer* offers = offer_to_warp({{held[0], held[1], held[2], held[3], held[4], held[5]}});
  const auto entry = [&](int lane, int index) { return offers[lane].values[index]; };
#else
  const auto entry = [&](int lane, int index) { return __shfl_sync(~0u, held[index], lane); };
#endif
  const int row_lanes = 4 * lane_group(), column_lanes = 8 * lane_in_group();
  LWOT_UNROLL_BY(1)
  for (int t = 0; t < 4; ++t) {
    LWOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float rows[] = {entry(row_lanes + t, 2 * half), entry(row_lanes + t, 2 * half + 1)};
      const float columns[] = {entry(column_lanes + t, 4 + half), entry(column_lanes + 4 + t, 4 + half)};
      LWOT_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += rows[i / 2] * columns[i % 2];
    }
  }
}

#endif

// For a sum of any length.
LWOT_KERNEL void add_product(Quad& sums, const Fragment<4>& left, const Fragment<2>& right) {
  Quad product{};
  accumulate(product, left, right);
  sums += product;
}

LWOT_KERNEL Fragment<4> left_fragment(float first, float second, float third, float fourth) {
  Fragment<4> fragment;
  fragment.set(0, first);
  fragment.set(1, second);
  fragment.set(2, third);
  fragment.set(3, fourth);
  return fragment;
}

LWOT_KERNEL Fragment<2> right_fragment(float first, float second) {
  Fragment<2> fragment;
  fragment.set(0, first);
  fragment.set(1, second);
  return fragment;
}

}  // namespace lwot::gpu
