#include "common/cpu_multiply.h"

namespace lwot::LWOT_BACKEND {
namespace {

// A block of the result stays in registers, beside a row of `right` and one broadcast value.
constexpr int kMostVectors = kRegisters == 32 ? 4 : 2;
constexpr int kMostRows = 12;
constexpr int rows_that_fit(int vectors) { return int(smaller(kMostRows, kRegisters * 3 / 4 / vectors)); }

// add(sums, the block's first row of `left`) for each block of rows.
template <int rows, int vectors, class Add>
LWOT_INLINE void each_block(Index blocks, const Product& product, Add add) {
  const Index out_stride = product.out.stride, start_stride = product.start.stride;
  const float *left = product.left.data, *start = product.start.data;
  for (float *out = product.out.data, *end = product.out.at(blocks * rows); out != end;
       left += rows * product.left.row_stride) {
    Vector sums[rows][vectors] = {};
    if (start) {
      LWOT_UNROLL
      for (int r = 0; r < rows; ++r, start = opaque(start + start_stride)) {
        LWOT_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = load(start + v * kLanes);
      }
    }
    add(sums, left);
    const auto store_block = [&](auto finish) __attribute__((always_inline)) {
      LWOT_UNROLL
      for (int r = 0; r < rows; ++r, out = opaque(out + out_stride)) {
        LWOT_UNROLL
        for (int v = 0; v < vectors; ++v) store(out + v * kLanes, finish(sums[r][v]));
      }
    };
    product.rectify ? store_block([](Vector sum) { return nonnegative(sum); })
                    : store_block([](Vector sum) { return sum; });
  }
}

// Walks along several rows of the left factor at once, with a pointer for every three.
template <int rows>
class LeftRows {
 public:
  LWOT_INLINE LeftRows(const float* first, Index stride) : pointers_{first}, stride_(stride) {
    LWOT_UNROLL
    for (int i = 1; i < kCount; ++i) pointers_[i] = opaque(pointers_[i - 1] + 3 * stride);
  }

  LWOT_INLINE Vector operator[](int row) const { return broadcast(pointers_[row / 3][row % 3 * stride_]); }

  LWOT_INLINE void advance(Index step) {
    LWOT_UNROLL
    for (int i = 0; i < kCount; ++i) pointers_[i] = opaque(pointers_[i] + step);
  }

 private:
  static constexpr int kCount = ceil_div(rows, 3);
  const float* pointers_[kCount];
  Index stride_;
};

template <int rows, int vectors>
void multiply_blocks(Index blocks, const Product& product) {
  const Index row_stride = product.left.row_stride, step = product.left.column_stride;
  const Rows<const float> right = product.right;
  const float* const right_end = right.at(product.depth);
  each_block<rows, vectors>(
      blocks, product, [=](auto& sums, const float* first_row) __attribute__((always_inline)) {
        LeftRows<rows> left(first_row, row_stride);
        for (const float* b = right.data; b != right_end; b += right.stride, left.advance(step)) {
          Vector row[vectors];
          LWOT_UNROLL
          for (int v = 0; v < vectors; ++v) row[v] = load(b + v * kLanes);
          LWOT_UNROLL
          for (int r = 0; r < rows; ++r) {
            const Vector factor = left[r];
            LWOT_UNROLL
            for (int v = 0; v < vectors; ++v) sums[r][v] += factor * row[v];
          }
        }
      });
}

// One vector wide, a product loads as often as it multiplies. But where the rows of `left` overlap, its
// entry (r, k + t * row_stride) is also its entry (r + t, k), so one load serves `taps` products.
constexpr int kSlidingRows = kRegisters == 32 ? 12 : 9, kMostTaps = kRegisters == 32 ? 11 : 6;

template <int taps>
LWOT_INLINE void slide(Vector (&sums)[kSlidingRows][1], const float* first_row, const Product& product,
                       Index begin, Index end) {
  const Index row_stride = product.left.row_stride, right_stride = product.right.stride,
              tap_stride = row_stride * right_stride;
  LeftRows<kSlidingRows + taps - 1> left(first_row + begin, row_stride);
  for (const float *b = product.right.at(begin), *last = product.right.at(end); b != last;
       b += right_stride, left.advance(1)) {
    Vector weights[taps];
    const float* weight = b;
    LWOT_UNROLL
    for (int t = 0; t < taps; ++t, weight = opaque(weight + tap_stride)) weights[t] = load(weight);
    LWOT_UNROLL
    for (int row = 0; row < kSlidingRows + taps - 1; ++row) {
      const Vector factor = left[row];
      LWOT_UNROLL
      for (int t = 0; t < taps; ++t) {
        if (0 <= row - t && row - t < kSlidingRows) sums[row - t][0] += factor * weights[t];
      }
    }
  }
}

// For a depth of more than taps - 1 row strides, and at most `taps`.
template <int taps>
void slide_blocks(Index blocks, const Product& product) {
  const Index with_all_taps = product.depth - (taps - 1) * product.left.row_stride;
  each_block<kSlidingRows, 1>(
      blocks, product, [&](auto& sums, const float* first_row) __attribute__((always_inline)) {
        slide<taps>(sums, first_row, product, 0, with_all_taps);
        slide<taps - 1>(sums, first_row, product, with_all_taps, product.left.row_stride);
      });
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

template <int... index>
BlockKernel sliding_kernel(Index taps, std::integer_sequence<int, index...>) {
  static constexpr BlockKernel table[] = {slide_blocks<index + 2>...};
  return table[taps - 2];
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

void multiply(Index rows, Index vectors, const Product& product) {
  const Index row_stride = product.left.row_stride;
  Index done = 0;
  if (vectors == 1 && product.left.column_stride == 1 && row_stride < product.depth &&
      product.depth <= kMostTaps * row_stride) {
    sliding_kernel(ceil_div(product.depth, row_stride), std::make_integer_sequence<int, kMostTaps - 1>{})(
        rows / kSlidingRows, product);
    done = rows / kSlidingRows * kSlidingRows;
  }
  const Index width = even_part(vectors, kMostVectors), left = rows - done;
  for (Index vector = 0; vector < vectors && left > 0; vector += width) {
    const Index count = smaller(width, vectors - vector), column = vector * kLanes;
    // Blocks of two heights that differ by one: a short last block would idle the multipliers.
    const Index blocks = ceil_div(left, rows_that_fit(int(count))), height = left / blocks,
                taller = left % blocks;
    if (taller) block_kernel(height + 1, count)(taller, product.from(done, column));
    block_kernel(height, count)(blocks - taller, product.from(done + taller * (height + 1), column));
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
