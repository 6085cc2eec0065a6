// The matrix product under every CPU kernel.
#pragma once

#include "common/matrix.h"
#include "common/simd.h"

namespace lwot::LWOT_BACKEND {

// out = start + left * right. All but `left` are a whole number of vectors wide.
struct Product {
  Index depth;
  Factor left;  // its rows may overlap, which makes the product a convolution
  Rows<const float> right;
  Rows<float> out;
  Rows<const float> start = {};  // none, `out` itself, or one row with a stride of zero
  bool rectify = false;          // store negative results as zero

  LWOT_INLINE Product from(Index row, Index column) const {
    return {depth,
            {left.at(row, 0), left.row_stride, left.column_stride},
            right.from(0, column),
            out.from(row, column),
            start.data ? start.from(row, column) : start,
            rectify};
  }
};

void multiply(Index rows, Index vectors, const Product& product);

// Copies a depth x columns corner of `right` into whole vectors, with zeros to fill the last one.
// `packed` has room for `depth` rounded up to kLanes rows.
void pack(Index depth, Index columns, Factor right, bool clamp, Rows<float> packed);

}  // namespace lwot::LWOT_BACKEND
