// Views of matrices, and the sums of products that a team of lanes or threads computes.
//
// Code that is shared by the CPU and the GPU is written against a *team*: a CPU thread with its SIMD
// lanes (cpu_team.h), or CUDA blocks (gpu_team.h). A team has three operations, each finished by
// every member before it returns:
//
//   team.product(rows, columns, count, term, finish)   finish(row, column, lanes, sum of the count terms)
//   team.each(rows, columns, visit)                    visit(row, column, lanes)
//   team.row_sums(rows, columns, summand, finish)      finish(row, sum of summand(row, column, lanes))
//
// `lanes` loads and stores the values from `column` on: a vector on the CPU, one or four on the GPU.
#pragma once

#include "common/portable.h"

namespace lwot {

// Row-major, with a gap allowed between rows.
template <class Element>
struct Rows {
  Element* data;
  Index stride;

  LWOT_INLINE Element* at(Index row, Index column = 0) const { return data + row * stride + column; }
  LWOT_INLINE Rows from(Index row, Index column = 0) const { return {at(row, column), stride}; }
  template <class Constant>
  LWOT_INLINE operator Rows<const Constant>() const {
    return {data, stride};
  }
};

// A factor of a product. One of its strides is 1.
struct Factor {
  const float* data;
  Index row_stride, column_stride;

  LWOT_INLINE const float* at(Index row, Index column) const {
    return data + row * row_stride + column * column_stride;
  }
};

LWOT_INLINE Factor plain(Rows<const float> matrix) { return {matrix.data, matrix.stride, 1}; }
LWOT_INLINE Factor transposed(Rows<const float> matrix) { return {matrix.data, 1, matrix.stride}; }

// left (rows x depth) times right (depth x columns).
struct Term {
  Factor left, right;
  Index depth;
  bool clamp_right = false;  // read negative entries of `right` as zero
};

}  // namespace lwot
