// The team of matrix.h on the GPU: one block. All matrices are in global memory.
#pragma once

#include "common/gpu_multiply.h"
#include "common/matrix.h"

namespace lwot::gpu {

LWOT_KERNEL float right_entry(const Term& term, Index k, Index column) {
  const float value = *term.right.at(k, column);
  return term.clamp_right ? nonnegative(value) : value;
}

struct BlockTeam {
  template <class Visit>
  LWOT_KERNEL void each(Index rows, Index columns, Visit visit) {
    const int width = int(columns), count = int(rows) * width;
    for (int i = thread_index(); i < count; i += kBlock) visit(i / width, i % width, OneLane{});
    block_barrier();
  }

  template <class Summand, class Finish>
  LWOT_KERNEL void row_sums(Index rows, Index columns, Summand summand, Finish finish) {
    const int lane = thread_index() % kWarp;
    for (int row = thread_index() / kWarp; row < rows; row += kBlock / kWarp) {
      float total = 0;
      for (int column = lane; column < columns; column += kWarp) total += summand(row, column, OneLane{});
      total = warp_sum(total);
      if (lane == 0) finish(row, total);
    }
    block_barrier();
  }
};

// For many rows, where arithmetic is the cost.
struct TiledTeam : BlockTeam {
  static constexpr int kMostRows = 64;

  template <class Terms, class Finish>
  LWOT_KERNEL void product(Index rows, Index columns, int count, Terms terms, Finish finish) {
    using Sums = Tile<kMostRows, 64, 4, 4>;
    for (Index first = 0; first < columns; first += Sums::kWidth) {
      Sums sums(rows, columns - first);
      for (int t = 0; t < count; ++t) {
        const Term term = terms(t);
        sums.add(
            term.depth, [&](int row, Index k) { return *term.left.at(row, k); }, term.left.column_stride == 1,
            [&](int column, Index k) { return right_entry(term, k, first + column); },
            term.right.column_stride != 1);
      }
      sums.each([&](int row, int column, float sum) { finish(row, first + column, OneLane{}, sum); });
    }
    block_barrier();
  }
};

// For a few rows, where latency is the cost: no staging, so that every load of a product is independent.
// kSlices threads share the depth of each column.
template <int kRows>
struct ThinTeam : BlockTeam {
  static constexpr int kMostRows = kRows;

  template <class Terms, class Finish>
  LWOT_KERNEL void product(Index rows, Index columns, int count, Terms terms, Finish finish) {
    Partials& partials = shared_memory();
    // Neighbouring threads read neighbouring entries of the right factor, whichever way it lies.
    const bool along_depth = terms(0).right.column_stride != 1;
    const int slice = along_depth ? thread_index() % kSlices : thread_index() / kWidth;
    const int column = along_depth ? thread_index() / kSlices : thread_index() % kWidth;
    for (Index first = 0; first < columns; first += kWidth) {
      float sums[kRows] = {};
      for (int t = 0; t < count && first + column < columns; ++t) {
        add(sums, int(rows), terms(t), slice, first + column);
      }
      LWOT_UNROLL
      for (int row = 0; row < kRows; ++row) partials[slice][row * kWidth + column] = sums[row];
      block_barrier();
      for (int i = thread_index(); i < rows * kWidth; i += kBlock) {
        float sum = 0;
        for (int s = 0; s < kSlices; ++s) sum += partials[s][i];
        if (first + i % kWidth < columns) finish(i / kWidth, first + i % kWidth, OneLane{}, sum);
      }
      block_barrier();
    }
  }

 private:
  static constexpr int kWidth = 64, kSlices = kBlock / kWidth, kInFlight = 16;
  using Partials = float[kSlices][kRows * kWidth + kWarp / kSlices];

  LWOT_KERNEL static Partials& shared_memory() {
    LWOT_SHARED Partials partials;
    return partials;
  }

  LWOT_KERNEL static void add(float (&sums)[kRows], int rows, const Term& term, int slice, Index column) {
    const int depth = int(term.depth);
    for (int first = slice; first < depth; first += kInFlight * kSlices) {
      float right[kInFlight];
      LWOT_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int k = first + i * kSlices;
        right[i] = k < depth ? right_entry(term, k, column) : 0.0f;
      }
      LWOT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const float* left = term.left.at(smaller(row, rows - 1), first);  // rows are contiguous
        LWOT_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (first + i * kSlices < depth) sums[row] += left[i * kSlices] * right[i];
        }
      }
    }
  }
};

}  // namespace lwot::gpu
