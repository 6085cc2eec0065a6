// The teams of matrix.h on the GPU: one block, or all the blocks of a launch.
#pragma once

#include "common/gpu_multiply.h"
#include "common/gpu_quad.h"
#include "common/matrix.h"

namespace lwot::gpu {

// A team's `each` and `row_sums`. Members gives a thread's rank, the count of threads, and their barrier.
template <class Members>
struct ThreadTeam : Members {
  template <class Visit>
  LWOT_KERNEL void each(Index rows, Index columns, Visit visit) {
    const unsigned width = unsigned(columns), count = unsigned(rows) * width;
    for (unsigned i = this->rank(); i < count; i += this->size()) visit(i / width, i % width, OneLane{});
    this->barrier();
  }

  template <class Summand, class Finish>
  LWOT_KERNEL void row_sums(Index rows, Index columns, Summand summand, Finish finish) {
    for (int row = this->rank() / kWarp; row < rows; row += this->size() / kWarp) {
      float total = 0;
      for (int column = lane_index(); column < columns; column += kWarp)
        total += summand(row, column, OneLane{});
      total = warp_sum(total);
      if (lane_index() == 0) finish(row, total);
    }
    this->barrier();
  }
};

template <int threads>
struct OneBlock {
  LWOT_KERNEL int rank() const { return thread_index(); }
  LWOT_KERNEL int size() const { return threads; }
  LWOT_KERNEL void barrier() const { block_barrier(); }
};

struct AllBlocks {
  int block, blocks;

  LWOT_KERNEL int rank() const { return block * kBlock + thread_index(); }
  LWOT_KERNEL int size() const { return blocks * kBlock; }
  LWOT_KERNEL void barrier() const { grid_barrier(); }
};

// One block's product of matrices in global memory, with up to 128 x 64 entries. A warp takes a tile of
// 32 x 32 straight from its loads, and warps that are left over share the depth.
class BlockProduct {
 public:
  static constexpr int kTile = 32, kMostRows = 128, kMostColumns = 64, kMostTerms = 17;

  template <bool left_transposed, class Terms, class Finish>
  LWOT_KERNEL static void run(int rows, int columns, int count, Terms terms, Finish finish) {
    Shared& shared = shared_memory();
    if (thread_index() < count) shared.terms[thread_index()] = terms(thread_index());
    block_barrier();
    left_transposed ? multiply_as<false, false>(rows, columns, count) : multiply_rows(rows, columns, count);
    block_barrier();
    const int across_bits = tile_bits(columns), tiles = 1 << (across_bits + tile_bits(rows));
    const unsigned quad_bits = across_bits + 3, column = 4 * (thread_index() & ((1 << quad_bits) - 1));
    if (int(column) >= columns) return;
    for (unsigned row = thread_index() >> quad_bits; int(row) < rows; row += kBlock >> quad_bits) {
      Quad sum{};
      LWOT_UNROLL_BY(4)
      for (int warp = (row / kTile << across_bits) + column / kTile; warp < kWarps; warp += tiles)
        sum += load<4>(&shared.sums[warp][row % kTile][column % kTile]);
      finish(row, column, QuadLanes{columns - int(column)}, sum);
    }
  }

 private:
  static constexpr int kWarps = kBlock / kWarp, kStep = 16;

  struct Shared {
    float sums[kWarps][kTile][kTile + 4];
    Term terms[kMostTerms];
  };

  LWOT_KERNEL static Shared& shared_memory() {
    LWOT_SHARED Packed<char, 16> bytes[ceil_div(sizeof(Shared), 16)];  // Term has a constructor
    return *reinterpret_cast<Shared*>(bytes);
  }

  LWOT_KERNEL static int tile_bits(int extent) { return (extent > kTile) + (extent > 2 * kTile); }

  // A lane's 4 x 4 entries of a factor: from 4g along its rows or columns, and from 4t along the depth.
  template <bool along_depth>
  struct Entries {
    Quad lines[4];

    LWOT_KERNEL Entries(const float* corner, int stride, int extent, int depth) {
      const int first = 4 * lane_group(), first_k = 4 * lane_in_group();
      const int count = along_depth ? extent - first : depth - first_k;
      const int length = along_depth ? depth - first_k : extent - first;
      expect_global(corner);
      const float* start = corner + (along_depth ? first * stride + first_k : first_k * stride + first);
      const bool aligned = (reinterpret_cast<std::uintptr_t>(corner) / sizeof(float) | stride) % 4 == 0;
      if (aligned && (length >= 4 || length <= 0)) {
        LWOT_UNROLL
        for (int i = 0; i < 4; ++i) lines[i] = i < count && length > 0 ? load<4>(start + i * stride) : Quad{};
      } else {
        LWOT_UNROLL
        for (int i = 0; i < 4; ++i) {
          LWOT_UNROLL
          for (int j = 0; j < 4; ++j) lines[i][j] = i < count && j < length ? start[i * stride + j] : 0.0f;
        }
      }
    }

    LWOT_KERNEL void clamp() {
      LWOT_UNROLL
      for (int i = 0; i < 16; ++i) lines[i / 4][i % 4] = nonnegative(lines[i / 4][i % 4]);
    }

    LWOT_KERNEL float operator()(int index, int k) const {
      return along_depth ? lines[index][k] : lines[k][index];
    }
  };

  template <bool left_along_depth, bool right_along_depth>
  LWOT_KERNEL static void multiply_as(int rows, int columns, int count) {
    Shared& shared = shared_memory();
    const int across_bits = tile_bits(columns), bits = across_bits + tile_bits(rows);
    const int tile = warp_index() & ((1 << bits) - 1), step = kStep * (kWarps >> bits);
    const int row = (tile >> across_bits) * kTile, column = (tile & ((1 << across_bits) - 1)) * kTile;
    if (row >= rows) return;
    Quad sums[2][4] = {};
    int first = kStep * (warp_index() >> bits);
    for (int t = 0; t < count; ++t) {
      const Term& term = shared.terms[t];
      const int depth = int(term.depth);
      const int left_stride = int(left_along_depth ? term.left.row_stride : term.left.column_stride);
      const int right_stride = int(right_along_depth ? term.right.column_stride : term.right.row_stride);
      const float *left_start = term.left.at(row, 0), *right_start = term.right.at(0, column);
      for (; first < depth; first += step) {
        const Entries<left_along_depth> left(left_start + Index(first) * (left_along_depth ? 1 : left_stride),
                                             left_stride, rows - row, depth - first);
        Entries<right_along_depth> right(right_start + Index(first) * (right_along_depth ? 1 : right_stride),
                                         right_stride, columns - column, depth - first);
        if (term.clamp_right) right.clamp();
        LWOT_UNROLL
        for (int m = 0; m < 2; ++m) {
          if (m && rows - row <= 2) break;  // as for a bias
          const auto near =
              left_fragment(left(2 * m, 0), left(2 * m + 1, 0), left(2 * m, 1), left(2 * m + 1, 1));
          const auto far =
              left_fragment(left(2 * m, 2), left(2 * m + 1, 2), left(2 * m, 3), left(2 * m + 1, 3));
          LWOT_UNROLL
          for (int n = 0; n < 4; ++n) {
            Quad product{};
            accumulate(product, near, right_fragment(right(n, 0), right(n, 1)));
            accumulate(product, far, right_fragment(right(n, 2), right(n, 3)));
            sums[m][n] += product;
          }
        }
      }
      first -= (depth + kStep - 1) / kStep * kStep;  // the warps go on in turn through the next term
    }
    LWOT_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int m = i / 4, entry = i % 4;
      store(&shared.sums[warp_index()][4 * lane_group() + i / 2][8 * lane_in_group() + 4 * (i % 2)],
            quad_of([&](int n) { return sums[m][n][entry]; }));
    }
  }

  // The right factors of a product all lie the same way.
  LWOT_SUBROUTINE static void multiply_rows(int rows, int columns, int count) {
    if (all_plain(count)) return multiply_as<true, false>(rows, columns, count);
    multiply_as<true, true>(rows, columns, count);
  }

  // A transposed matrix of one column looks plain, so every term has a say.
  LWOT_KERNEL static bool all_plain(int count) {
    bool plain = true;
    for (int t = 0; t < count; ++t) plain &= shared_memory().terms[t].right.column_stride == 1;
    return plain;
  }
};

// For products of at most BlockProduct's size, of a transposed matrix by a plain one.
struct BlockTeam : ThreadTeam<OneBlock<kBlock>> {
  template <class Terms, class Finish>
  LWOT_KERNEL void product(Index rows, Index columns, int count, Terms terms, Finish finish) {
    BlockProduct::run<true>(int(rows), int(columns), count, terms, finish);
    barrier();
  }
};

// For a launch_together, and products whose left factors are plain.
struct GridTeam : ThreadTeam<AllBlocks> {
  template <class Terms, class Finish>
  LWOT_KERNEL void product(Index rows, Index columns, int count, Terms terms, Finish finish) {
    // The largest parts that still give most blocks one.
    int height = BlockProduct::kMostRows, width = BlockProduct::kMostColumns;
    const auto parts = [&](Index extent, int size) { return (int(extent) + size - 1) / size; };
    while (height > BlockProduct::kTile && 4 * parts(rows, height) * parts(columns, width) < 3 * blocks)
      height > width ? height /= 2 : width /= 2;
    if (4 * parts(rows, height) * parts(columns, width) < 3 * blocks) width = BlockProduct::kTile;

    const int across = parts(columns, width);
    for (int part = block; part < parts(rows, height) * across; part += blocks) {
      const int top = part / across * height, left = part % across * width;
      BlockProduct::run<false>(
          lesser(height, int(rows) - top), lesser(width, int(columns) - left), count,
          [&](int t) {
            Term term = terms(t);
            term.left.data = term.left.at(top, 0);
            term.right.data = term.right.at(0, left);
            return term;
          },
          [&](int row, int column, QuadLanes lanes, const Quad& sum) {
            finish(top + row, left + column, lanes, sum);
          });
    }
    barrier();
  }
};

}  // namespace lwot::gpu
