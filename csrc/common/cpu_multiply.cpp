#include "common/cpu_multiply.h"

namespace lwot::LWOT_BACKEND {
namespace {

// A block of the result stays in registers, beside a row of `right` and one broadcast value.
constexpr int kMostVectors = kRegisters == 32 ? 4 : 2;
constexpr int kMostRows = 12;
constexpr int rows_that_fit(int vectors) { return int(smaller(kMostRows, kRegisters * 3 / 4 / vectors)); }

template <int rows, int vectors>
void multiply_blocks(Index blocks, Index depth, const Factor& left, const Rows<const float>& right,
                     const Rows<float>& result, bool accumulate) {
  const Index row_stride = left.row_stride, step = left.column_stride, right_stride = right.stride;
  for (Index block = 0; block < blocks; ++block) {
    const Rows<float> out = result.from(block * rows);
    Vector sums[rows][vectors];
    LWOT_UNROLL
    for (int r = 0; r < rows; ++r) {
      LWOT_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = accumulate ? load(out.at(r, v * kLanes)) : Vector{};
    }
    const float* a = left.at(block * rows, 0);
    const float* b = right.data;
    for (Index k = depth; k > 0; --k, a += step, b += right_stride) {
      Vector row[vectors];
      LWOT_UNROLL
      for (int v = 0; v < vectors; ++v) row[v] = load(b + v * kLanes);
      LWOT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const Vector factor = broadcast(a[r * row_stride]);
        LWOT_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] += factor * row[v];
      }
    }
    LWOT_UNROLL
    for (int r = 0; r < rows; ++r) {
      LWOT_UNROLL
      for (int v = 0; v < vectors; ++v) store(out.at(r, v * kLanes), sums[r][v]);
    }
  }
}

using BlockKernel = decltype(&multiply_blocks<1, 1>);

template <int... index>
BlockKernel block_kernel(Index rows, Index vectors, std::integer_sequence<int, index...>) {
  static constexpr BlockKernel table[] = {
      multiply_blocks<smaller(index % kMostRows + 1, rows_that_fit(index / kMostRows + 1)),
                      index / kMostRows + 1>...};
  return table[(vectors - 1) * kMostRows + rows - 1];
}

BlockKernel block_kernel(Index rows, Index vectors) {
  return block_kernel(rows, vectors, std::make_integer_sequence<int, kMostRows * kMostVectors>{});
}

template <bool clamp>
LWOT_INLINE Vector read(Vector value) {
  return clamp ? nonnegative(value) : value;
}

template <bool clamp>
void pack_rows(Index depth, Index columns, Factor right, Rows<float> packed) {
  for (Index k = 0; k < depth; ++k) {
    each_vector(columns, [=](Index column, auto lanes) {
      store(packed.at(k, column), read<clamp>(lanes.load(right.data + k * right.row_stride + column)));
    });
  }
}

template <bool clamp>
void pack_transposed(Index depth, Index columns, Factor right, Rows<float> packed) {
  for (Index column = 0; column < columns; column += kLanes) {
    const Index present = smaller(kLanes, columns - column);
    each_vector(depth, [=](Index k, auto lanes) __attribute__((always_inline)) {
      const float* from = right.data + column * right.column_stride + k;
      Vector block[kLanes];
      LWOT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        block[i] = i < present ? read<clamp>(lanes.load(from + i * right.column_stride)) : Vector{};
      }
      transpose(block);
      LWOT_UNROLL
      for (int i = 0; i < kLanes; ++i) store(packed.at(k + i, column), block[i]);
    });
  }
}

}  // namespace

void multiply(Index rows, Index vectors, Index depth, Factor left, Rows<const float> right, Rows<float> out,
              bool accumulate) {
  if (rows == 0) return;
  const Index width = even_part(vectors, kMostVectors);
  for (Index vector = 0; vector < vectors; vector += width) {
    const Index count = smaller(width, vectors - vector), column = vector * kLanes;
    // Blocks of two heights that differ by one: a short last block would idle the multipliers.
    const Index blocks = ceil_div(rows, rows_that_fit(int(count)));
    const Index height = rows / blocks, taller = rows % blocks, split = taller * (height + 1);
    if (taller) {
      block_kernel(height + 1, count)(taller, depth, left, right.from(0, column), out.from(0, column),
                                      accumulate);
    }
    block_kernel(height, count)(blocks - taller, depth, {left.at(split, 0), left.row_stride, left.column_stride},
                                right.from(0, column), out.from(split, column), accumulate);
  }
}

void pack(Index depth, Index columns, Factor right, bool clamp, Rows<float> packed) {
  if (right.column_stride == 1) {
    (clamp ? pack_rows<true> : pack_rows<false>)(depth, columns, right, packed);
  } else {
    (clamp ? pack_transposed<true> : pack_transposed<false>)(depth, columns, right, packed);
  }
}

}  // namespace lwot::LWOT_BACKEND
