// Solves df/dx = target for each row, by descent on the convex function f(x) - <x, target>.
//
// A step goes against the residual r = df/dx - target, with the length of Barzilai and Borwein (1988).
// It is kept only if the trapezoid rule says that the function fell, which needs no value of f.
#pragma once

#include "icnn/passes.h"

namespace lwot::LWOT_BACKEND {

constexpr float kFirstLength = 0.5f, kLongest = 10.0f;

// The best point so far and the one on trial, each with its residual, and three scalars for each row.
struct Descent {
  Rows<float> point, residual, trial, trial_residual;
  float *length, *kept, *overlap;
};

// Judges the trial, and sets up the next. The first is always kept.
template <class Team>
LWOT_KERNEL void take_step(Team& team, const Descent& descent, Index rows, Index dim, bool is_first) {
  const Rows<float> point = descent.point, residual = descent.residual;
  const Rows<float> trial = descent.trial, trial_residual = descent.trial_residual;
  float *length = descent.length, *kept = descent.kept, *overlap = descent.overlap;
  if (is_first) {
    team.each(rows, 1, [=](Index row, Index, auto) { length[row] = kFirstLength, kept[row] = 1.0f; });
  } else {
    const auto old = [=](Index row, Index column, auto lanes) {
      return lanes.load(residual.at(row, column));
    };
    const auto drop = [=](Index row, Index column, auto lanes) {
      return old(row, column, lanes) - lanes.load(trial_residual.at(row, column));
    };
    team.row_sums(
        rows, dim,
        [=](Index row, Index column, auto lanes) {
          return old(row, column, lanes) * drop(row, column, lanes);
        },
        [=](Index row, float sum) { overlap[row] = sum; });
    team.row_sums(
        rows, dim,
        [=](Index row, Index column, auto lanes) {
          return old(row, column, lanes) * old(row, column, lanes);
        },
        [=](Index row, float square) {
          kept[row] = overlap[row] <= 2.0f * square;
          // After too long a step, aim at the minimum along the same line.
          if (!kept[row]) length[row] *= square / overlap[row];
        });
    team.row_sums(
        rows, dim,
        [=](Index row, Index column, auto lanes) {
          return drop(row, column, lanes) * drop(row, column, lanes);
        },
        [=](Index row, float square) {
          if (kept[row] && overlap[row] > 0.0f)
            length[row] = fminf(length[row] * overlap[row] / square, kLongest);
        });
  }
  team.each(rows, dim, [=](Index row, Index column, auto lanes) {
    const auto x = lanes.load((kept[row] ? trial : point).at(row, column));
    const auto r = lanes.load((kept[row] ? trial_residual : residual).at(row, column));
    lanes.store(point.at(row, column), x);
    lanes.store(residual.at(row, column), r);
    lanes.store(trial.at(row, column), x - length[row] * r);
  });
}

// Improves `point` in place by `steps` steps.
template <class Team>
LWOT_KERNEL void invert(Passes<Team>& f, Rows<const float> target, Rows<float> point, Index steps) {
  const Tape& tape = f.tape;
  const Rows<float> residual = tape(kAdjoint, f.net.shape.layers);  // a first derivative leaves it free
  const Descent descent{point,
                        residual,
                        tape.x(),
                        tape.direction(),
                        tape.scalars(kLength),
                        tape.scalars(kKept),
                        tape.scalars(kOverlap)};
  f.read([=](Index row) { return point.at(row); });
  for (Index step = 0; step <= steps; ++step) {
    f.template differentiate<Order::kFirst>();
    f.to_input(kDelta, descent.trial_residual, target);
    take_step(f.team, descent, f.rows, f.net.shape.dim, step == 0);
  }
}

}  // namespace lwot::LWOT_BACKEND
