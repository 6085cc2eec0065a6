// The matrix product under every CPU kernel.
#pragma once

#include "common/matrix.h"
#include "common/simd.h"

namespace lwot::LWOT_BACKEND {

// out (+)= left * right, with `right` and `out` a whole number of vectors wide. The rows of `left` may
// overlap, which makes the product a convolution.
void multiply(Index rows, Index vectors, Index depth, Factor left, Rows<const float> right, Rows<float> out,
              bool accumulate);

// Copies a depth x columns corner of `right` into whole vectors, with zeros to fill the last one.
// `packed` has room for `depth` rounded up to kLanes rows.
void pack(Index depth, Index columns, Factor right, bool clamp, Rows<float> packed);

}  // namespace lwot::LWOT_BACKEND
