// Solves df/dx = target for each row, by descent on the convex function f(x) - <x, target>.
//
// A step goes against the residual r = df/dx - target, with the length of Barzilai and Borwein (1988).
// It is kept only if the trapezoid rule says that the function fell, which needs no value of f.
#pragma once

#include "icnn/passes.h"

namespace lwot::LWOT_BACKEND {

constexpr float kFirstLength = 0.5f, kLongest = 10.0f;

// Improves `point` in place by `steps` steps.
template <class Team>
LWOT_KERNEL void invert(Passes<Team>& f, Rows<const float> target, Rows<float> point, Index steps) {
  const Index rows = f.rows, dim = f.net.shape.dim;
  const Rows<float> trial = f.tape.x(), trial_residual = f.tape.direction();
  const Rows<float> residual = f.tape(kAdjoint, f.net.shape.layers);  // a first derivative leaves it free
  float *length = f.tape.scalars(kLength), *kept = f.tape.scalars(kKept), *overlap = f.tape.scalars(kOverlap);

  f.read([=](Index row) { return point.at(row); });
  for (Index step = 0; step <= steps; ++step) {
    f.template differentiate<Order::kFirst>();
    f.to_input(kDelta, trial_residual, target);
    if (step == 0) {
      f.team.each(rows, 1, [=](Index row, Index, auto) { length[row] = kFirstLength, kept[row] = 1.0f; });
    } else {
      const auto old = [=](Index row, Index column, auto lanes) {
        return lanes.load(residual.at(row, column));
      };
      const auto drop = [=](Index row, Index column, auto lanes) {
        return old(row, column, lanes) - lanes.load(trial_residual.at(row, column));
      };
      f.team.row_sums(
          rows, dim,
          [=](Index row, Index column, auto lanes) {
            return old(row, column, lanes) * drop(row, column, lanes);
          },
          [=](Index row, float sum) { overlap[row] = sum; });
      f.team.row_sums(
          rows, dim,
          [=](Index row, Index column, auto lanes) {
            return old(row, column, lanes) * old(row, column, lanes);
          },
          [=](Index row, float square) {
            kept[row] = overlap[row] <= 2.0f * square;
            // After too long a step, aim at the minimum along the same line.
            if (!kept[row]) length[row] *= square / overlap[row];
          });
      f.team.row_sums(
          rows, dim,
          [=](Index row, Index column, auto lanes) {
            return drop(row, column, lanes) * drop(row, column, lanes);
          },
          [=](Index row, float square) {
            if (kept[row] && overlap[row] > 0.0f)
              length[row] = fminf(length[row] * overlap[row] / square, kLongest);
          });
    }
    f.team.each(rows, dim, [=](Index row, Index column, auto lanes) {
      const auto x = lanes.load((kept[row] ? trial : point).at(row, column));
      const auto r = lanes.load((kept[row] ? trial_residual : residual).at(row, column));
      lanes.store(point.at(row, column), x);
      lanes.store(residual.at(row, column), r);
      lanes.store(trial.at(row, column), x - length[row] * r);
    });
  }
}

}  // namespace lwot::LWOT_BACKEND
