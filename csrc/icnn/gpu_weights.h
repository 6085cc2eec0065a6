// One warp's share of a Product. Each weight is wanted by one warp alone, so it goes from global memory
// straight to that warp's registers.
#pragma once

#include "common/gpu_multiply.h"
#include "icnn/gpu_program.h"

namespace lwot::gpu {

constexpr int kTileRows = 8;  // of the batch, in one product on the tensor cores
constexpr int kFewRows = 2;   // so few take fewer instructions without them

// The warps' partial sums lie in shared memory, in blocks of 8 rows by 16 columns. A block is shuffled so
// that neither its writers nor its readers meet in a bank. This is an entry's place in it.
LWOT_KERNEL int partial_place(int row, int column) {
  const int quarter = 2 * (row & 1) + (column >> 3);
  return 32 * quarter + 8 * ((row >> 1) ^ quarter) + (column & 7);
}
constexpr int kPartialSize = kTileRows * kSide;

// Keeps a few tiles of weights on their way. If `whole`, no tile is ragged or misaligned.
template <int kRows, bool whole>
class WarpProduct {
 public:
  static constexpr int kTiles = ceil_div(kRows, kTileRows);

  LWOT_KERNEL WarpProduct(const Program& program, int warp) : program_(program), warp_(warp) {}

  // Asks for the first weights. They need not wait for the rows.
  LWOT_KERNEL void start(const Product& product, const float* weights) {
    const int slice = warp_ >> product.across_bits;
    const int column = product.first_column + kSide * (warp_ - (slice << product.across_bits));
    expect_global(weights);
    weights_ = weights;
    column_ = column + 2 * lane_group();
    step_ = product.first_step + slice;
    stride_ = kResidentWarps >> product.across_bits;
    end_ = column < product.width ? product.end_step : 0;
    product.transposed() ? fetch_first<true>(product) : fetch_first<false>(product);
    bias_ = {};
    if (slice > 0 || !product.has_bias()) return;
    const float* bias =
        weights + (program_.steps[product.first_step].matrix + program_.dim * product.width + column_);
    LWOT_UNROLL
    for (int i = 0; i < 2; ++i) bias_[i] = column_ + i < product.width ? bias[i] : 0.0f;
  }

  // Multiplies `rows`, and writes the warp's blocks of `partials`.
  LWOT_KERNEL void finish(const Product& product, const float* rows, float* partials) {
    LWOT_UNROLL
    for (int n = 0; n < kTiles; ++n) sums_[n] = {};
    rows += (kRows == kFewRows ? 0 : lane_group() * program_.stride) + 4 * lane_in_group();
    product.transposed() ? multiply<true>(product, rows) : multiply<false>(product, rows);
    if constexpr (kRows == kFewRows) {
      // The four lanes of a group each have a part of the depth. Lane t ends with entry t.
      const Quad& sums = sums_[0];
      const bool upper = lane_index() & 2, odd = lane_index() & 1;
      const float first = (upper ? sums[2] : sums[0]) + exchange(upper ? sums[0] : sums[2], 2);
      const float second = (upper ? sums[3] : sums[1]) + exchange(upper ? sums[1] : sums[3], 2);
      partials[warp_ * kPartialSize + partial_place(odd, 2 * lane_group() + upper)] =
          (odd ? second : first) + exchange(odd ? first : second, 1) + (upper ? bias_[1] : bias_[0]);
    } else {
      LWOT_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int n = i / 2, row = i % 2;
        store(partials + (warp_ * kTiles + n) * kPartialSize +
                  partial_place(2 * lane_in_group() + row, 2 * lane_group()),
              Pair{{sums_[n][row] + bias_[0], sums_[n][2 + row] + bias_[1]}});
      }
    }
  }

 private:
  static constexpr int kAhead = kRows == kFewRows ? 8 : kRows < 32 ? 5 : 4;

  // A lane's entries of 16 x 16 weights: columns 2g and 2g + 1, at depths 4t to 4t + 3.
  struct Tile {
    Quad lines[2];
    int left;  // where the other factor is in a row

    template <bool transposed>
    LWOT_KERNEL float& at(int column, int k) {
      return transposed ? lines[column][k] : lines[k / 2][2 * (k % 2) + column];
    }
  };

  template <bool transposed>
  LWOT_KERNEL void fetch_first(const Product& product) {
    LWOT_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (step_ + i * stride_ >= end_) break;
      fetch<transposed>(product, step_ + i * stride_, tiles_[i]);
    }
  }

  template <bool transposed>
  LWOT_KERNEL void fetch(const Product& product, int index, Tile& tile) const {
    const Step& step = program_.steps[index];
    const int first_k = 4 * lane_in_group(), pitch = transposed ? step.pitch : product.width;
    const float* first =
        weights_ + (step.matrix + (transposed ? column_ * pitch + first_k : first_k * pitch + column_));
    tile.left = kSide * step.tile + (!transposed && index < product.end_of_input ? product.input : 0);
    if constexpr (whole && transposed) {
      tile.lines[0] = load<4>(first);
      tile.lines[1] = load<4>(first + pitch);
    } else if constexpr (whole) {
      LWOT_UNROLL
      for (int k = 0; k < 4; ++k) {
        const Pair pair = load<2>(first + k * pitch);
        tile.template at<false>(0, k) = pair[0];
        tile.template at<false>(1, k) = pair[1];
      }
    } else {
      LWOT_UNROLL
      for (int entry = 0; entry < 8; ++entry) {
        const int column = entry % 2, k = entry / 2;
        const float* line = first + (transposed ? column : k) * pitch;
        const bool exists = column_ + column < product.width && first_k + k < step.depth;
        tile.template at<transposed>(column, k) = exists ? line[transposed ? k : column] : 0.0f;
      }
    }
  }

  template <bool transposed>
  LWOT_KERNEL void multiply(const Product& product, const float* rows) {
    // The convex weights are those that multiply the working plane, which comes before the arrays.
    const int clamp_before = product.clamp ? program_.arrays : 0;
    while (step_ < end_) {
      LWOT_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        Tile& tile = tiles_[i];
        if (tile.left < clamp_before) {
          tile.lines[0] = nonnegative(tile.lines[0]);
          tile.lines[1] = nonnegative(tile.lines[1]);
        }
        add_tile<transposed>(tile, rows + tile.left);
        if (step_ + kAhead * stride_ < end_) fetch<transposed>(product, step_ + kAhead * stride_, tile);
        step_ += stride_;
        if (step_ >= end_) break;
      }
    }
  }

  template <bool transposed>
  LWOT_KERNEL void add_tile(Tile& tile, const float* rows) {
    const auto weight = [&](int column, int k) { return tile.template at<transposed>(column, k); };
    if constexpr (kRows == kFewRows) {
      LWOT_UNROLL
      for (int row = 0; row < kFewRows; ++row) {
        const Quad entries = load<4>(rows + row * program_.stride);
        LWOT_UNROLL
        for (int i = 0; i < 8; ++i) sums_[0][2 * (i % 2) + row] += weight(i % 2, i / 2) * entries[i / 2];
      }
    } else {
      const Fragment<4> near = left_fragment(weight(0, 0), weight(1, 0), weight(0, 1), weight(1, 1));
      const Fragment<4> far = left_fragment(weight(0, 2), weight(1, 2), weight(0, 3), weight(1, 3));
      LWOT_UNROLL
      for (int n = 0; n < kTiles; ++n) {
        const Quad entries = load<4>(rows + n * kTileRows * program_.stride);
        Quad product{};
        accumulate(product, near, right_fragment(entries[0], entries[1]));
        accumulate(product, far, right_fragment(entries[2], entries[3]));
        sums_[n] += product;
      }
    }
  }

  const Program& program_;
  const int warp_;
  const float* weights_;
  int column_;
  int step_, stride_, end_;  // the warp's, among the program's
  Tile tiles_[kAhead] = {};
  Pair bias_;
  Quad sums_[kTiles];  // of columns 2g and 2g + 1, each in rows 2t and 2t + 1
};

}  // namespace lwot::gpu
