// The tiled matrix product under every CUDA kernel.
#pragma once

#include "common/gpu.h"

namespace lwot::gpu {

// A kRows x kColumns tile of a product, held in the registers of one block.
template <int kRows, int kColumns, int kThreadRows, int kThreadColumns>
class Tile {
  static constexpr int kAcross = kColumns / kThreadColumns, kDepth = 16;
  static_assert(kRows / kThreadRows * kAcross == kBlock);

  // Brings kDepth steps of one factor to shared memory by way of registers, so that the next steps are
  // in flight while these are multiplied.
  template <int kExtent>
  struct Stage {
    static constexpr int kEach = ceil_div(kExtent * kDepth, kBlock);
    // The padding spreads a transposing write over the banks, and keeps rows aligned for 16-byte reads.
    using Shared = float[kDepth][kExtent + 4];

    bool along_depth;  // which way neighbours in memory lie, so that a warp's loads coalesce
    float values[kEach];

    template <class Visit>
    LWOT_KERNEL void each(Visit visit) {
      LWOT_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const int slot = i * kBlock + thread_index();
        if (slot >= kExtent * kDepth) break;
        visit(values[i], along_depth ? slot / kDepth : slot % kExtent,
              along_depth ? slot % kDepth : slot / kExtent);
      }
    }

    template <class Read>
    LWOT_KERNEL void fetch(int extent, Index first, Index depth, Read read) {
      each([&](float& value, int index, int k) {
        value = index < extent && first + k < depth ? read(index, first + k) : 0.0f;
      });
    }

    LWOT_KERNEL void publish(Shared& shared) {
      each([&](float& value, int index, int k) { shared[k][index] = value; });
    }
  };

  struct Shared {
    typename Stage<kRows>::Shared left;
    typename Stage<kColumns>::Shared right;
  };

  // Outside `add`, so that its many instantiations share one allocation.
  LWOT_KERNEL static Shared& shared_memory() {
    LWOT_SHARED Shared shared;
    return shared;
  }

 public:
  static constexpr int kHeight = kRows, kWidth = kColumns;

  // `rows` and `columns` are what is left of the result; they may exceed the tile.
  LWOT_KERNEL Tile(Index rows, Index columns)
      : rows_(int(smaller(rows, kRows))), columns_(int(smaller(columns, kColumns))) {}

  // Adds the sum over k of left(row, k) * right(column, k).
  template <class Left, class Right>
  LWOT_KERNEL void add(Index depth, Left left, bool left_along_depth, Right right, bool right_along_depth) {
    Shared& shared = shared_memory();
    Stage<kRows> a;
    Stage<kColumns> b;
    a.along_depth = left_along_depth;
    b.along_depth = right_along_depth;
    a.fetch(rows_, 0, depth, left);
    b.fetch(columns_, 0, depth, right);
    for (Index first = 0; first < depth; first += kDepth) {
      a.publish(shared.left);
      b.publish(shared.right);
      block_barrier();
      a.fetch(rows_, first + kDepth, depth, left);
      b.fetch(columns_, first + kDepth, depth, right);
      if (first_row() < rows_) multiply(shared);
      block_barrier();
    }
  }

  // visit(row, column, sum). A thread always has the same entries of a tile.
  template <class Visit>
  LWOT_KERNEL void each(Visit visit) const {
    LWOT_UNROLL
    for (int r = 0; r < kThreadRows; ++r) {
      LWOT_UNROLL
      for (int c = 0; c < kThreadColumns; ++c) {
        const int row = first_row() + r, column = first_column() + c;
        if (row < rows_ && column < columns_) visit(row, column, sums_[r][c]);
      }
    }
  }

 private:
  LWOT_KERNEL static int first_row() { return thread_index() / kAcross * kThreadRows; }
  LWOT_KERNEL static int first_column() { return thread_index() % kAcross * kThreadColumns; }

  LWOT_KERNEL void multiply(const Shared& shared) {
    const int row = first_row(), column = first_column();
    LWOT_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      LWOT_UNROLL
      for (int r = 0; r < kThreadRows; ++r) {
        LWOT_UNROLL
        for (int c = 0; c < kThreadColumns; ++c) {
          sums_[r][c] += shared.left[k][row + r] * shared.right[k][column + c];
        }
      }
    }
  }

  int rows_, columns_;
  float sums_[kThreadRows][kThreadColumns] = {};
};

}  // namespace lwot::gpu
