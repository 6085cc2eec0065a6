// The passes of the network of icnn.h over a few rows, for any team. Include it after a team's header.
//
// With u_l the argument of squareplus, s_l its slope and k_l its curvature there:
//
//   reverse   g_l = delta_(l+1) W_(l+1)^T,  delta_l = g_l s_l,  delta_L = q,  df/dx = sum of delta_l A_l^T
//
// The backward pass of df/dx against a direction v is that of the scalar <df/dx, v>. It takes two more:
//
//   tangent   t_l = v A_l + tangent_(l-1) W_l,  tangent_l = s_l t_l
//   adjoint   adjoint_l = g_l k_l t_l + s_l (adjoint_(l+1) W_(l+1)^T),  adjoint_L = t_L
#pragma once

#include "common/matrix.h"
#include "icnn/icnn.h"

namespace lwot::LWOT_BACKEND {

// squareplus(u) = (u + sqrt(u^2 + kSoftness)) / 2
constexpr float kSoftness = 1.0f / 16;

struct Network {
  const IcnnShape& shape;
  const float* weights;
  bool projected = false;  // no convex weight is negative, so a product need not clamp them

  LWOT_KERNEL Rows<const float> input(int l) const {
    return {weights + shape.input_start[l], shape.width[l]};
  }
  LWOT_KERNEL const float* bias(int l) const { return input(l).at(shape.dim); }
  LWOT_KERNEL Rows<const float> convex(int l) const {
    return {weights + shape.convex_start[l], shape.width[l]};
  }
  LWOT_KERNEL const float* output() const { return weights + shape.convex_start[shape.layers]; }
};

// What the passes keep of each row and layer. Each pass needs those up to the one that it writes.
enum Plane { kValue, kDelta, kSlope, kTangent, kAdjoint };

// And of each row alone. A seed is dL/df; the last three belong to invert.h.
enum Scalar { kOne, kSeed, kLength, kKept, kOverlap, kScalars };

// Where a chunk of rows lies in a model's workspace: the scalars, then the planes of the hidden layers.
// Two arrays as wide as x come before the first plane (x and q), and two after it (v and t_L).
struct TapeLayout {
  Index rows, plane_size, array_size;
  Index stride[kMostLayers + 1], start[kMostLayers + 1];
  int layers;

  LWOT_INLINE TapeLayout(const IcnnShape& shape, Index chunk_rows) : rows(chunk_rows), layers(shape.layers) {
    for (int l = 0; l <= layers; ++l) {
      // An odd number of cache lines spreads a wide layer's column over all the sets of a cache.
      const Index lines = ceil_div(shape.width[l], kLine);
      stride[l] = (lines > 4 ? lines | 1 : lines) * kLine;
      start[l] = l ? start[l - 1] + rows * stride[l - 1] : 0;
    }
    plane_size = start[layers];
    array_size = rows * stride[layers];
  }

  LWOT_INLINE Index plane_start(Plane plane) const {
    return round_up(kScalars * rows, kLine) + (plane == kValue ? 2 : 4) * array_size + plane * plane_size;
  }
  LWOT_INLINE Index size(Plane last) const { return plane_start(last) + plane_size; }
};

// A tape, from its row `first` on.
struct Tape {
  const TapeLayout& layout;
  float* data;
  Index first;

  LWOT_INLINE float* scalars(Scalar which) const { return data + which * layout.rows + first; }
  LWOT_INLINE Rows<float> x() const { return array_before(kValue, 2); }
  LWOT_INLINE Rows<float> direction() const { return array_before(kDelta, 2); }

  // Layer L has q in place of kValue and kDelta, and t_L in place of the others.
  LWOT_INLINE Rows<float> operator()(Plane plane, int l) const {
    if (l == layout.layers) return array_before(plane <= kDelta ? kValue : kDelta, 1);
    return Rows<float>{data + layout.plane_start(plane) + layout.start[l], layout.stride[l]}.from(first);
  }

  LWOT_INLINE Rows<float> array_before(Plane plane, int count) const {
    return Rows<float>{data + layout.plane_start(plane) - count * layout.array_size,
                       layout.stride[layout.layers]}
        .from(first);
  }
};

// The highest derivative in x that will be asked of a forward pass.
enum class Order { kZeroth, kFirst, kSecond };

template <class Team>
struct Passes {
  Team& team;
  Network net;
  Tape tape;
  Index rows;

  // Starts the tape with the rows at source(row), each weighted by seed(row) in the reverse pass.
  template <class Source, class Seed>
  LWOT_KERNEL void read(Source source, Seed seed) {
    const Rows<float> x = tape.x();
    float *ones = tape.scalars(kOne), *seeds = tape.scalars(kSeed);
    team.each(rows, net.shape.dim, [=](Index row, Index column, auto lanes) {
      lanes.store(x.at(row, column), lanes.load(source(row) + column));
      if (column == 0) ones[row] = 1.0f, seeds[row] = seed(row);
    });
  }

  template <class Source>
  LWOT_KERNEL void read(Source source) {
    read(source, [](Index) { return 1.0f; });
  }

  LWOT_KERNEL void value(float* f) {
    forward<Order::kZeroth>();
    const int last = net.shape.layers - 1;
    const Rows<float> q = tape(kValue, last + 1), z = tape(kValue, last);
    const float* w = net.output();
    team.row_sums(
        rows, net.shape.dim,
        [=](Index row, Index column, auto lanes) {
          const auto entry = lanes.load(q.at(row, column));
          return entry * entry;
        },
        [=](Index row, float sum) { f[row] = 0.5f * sum; });
    team.row_sums(
        rows, net.shape.width[last],
        [=](Index row, Index column, auto lanes) {
          return lanes.load(z.at(row, column)) * nonnegative(lanes.load(w + column));
        },
        [=](Index row, float sum) { f[row] += sum; });
  }

  // The forward and reverse passes, which fill kDelta.
  template <Order order>
  LWOT_KERNEL void differentiate() {
    forward<order>();
    for (int l = net.shape.layers - 2; l >= 0; --l) {
      const Rows<float> delta = tape(kDelta, l), slope = slopes<order>(l), adjoint = tape(kAdjoint, l);
      from_above(l, kDelta, [=](Index row, Index column, auto lanes, auto g) {
        lanes.store(delta.at(row, column), g * lanes.load(slope.at(row, column)));
        if (order == Order::kSecond) {
          lanes.store(adjoint.at(row, column), g * lanes.load(adjoint.at(row, column)));
        }
      });
    }
  }

  // The tangent and adjoint passes along tape.direction(), after differentiate<Order::kSecond>.
  LWOT_KERNEL void differentiate_again() {
    const int layers = net.shape.layers;
    for (int l = 0; l < layers; ++l) {
      const Rows<float> slope = tape(kSlope, l), tangent = tape(kTangent, l), adjoint = tape(kAdjoint, l);
      from_below(l, tape.direction(), kTangent, [=](Index row, Index column, auto lanes, auto t) {
        lanes.store(tangent.at(row, column), t * lanes.load(slope.at(row, column)));
        lanes.store(adjoint.at(row, column), t * lanes.load(adjoint.at(row, column)));
      });
    }
    from_below(layers, tape.direction(), kTangent, Store{tape(kAdjoint, layers)});
    for (int l = layers - 2; l >= 0; --l) {
      const Rows<float> slope = tape(kSlope, l), adjoint = tape(kAdjoint, l);
      from_above(l, kAdjoint, [=](Index row, Index column, auto lanes, auto sum) {
        float* entry = adjoint.at(row, column);
        lanes.store(entry, lanes.load(entry) + sum * lanes.load(slope.at(row, column)));
      });
    }
  }

  // out = the derivative in x that kDelta or kAdjoint stands for, less `offset` if that has data.
  LWOT_KERNEL void to_input(Plane plane, Rows<float> out, Rows<const float> offset = {}) {
    team.product(
        rows, net.shape.dim, net.shape.layers + 1,
        [&](int l) { return Term{plain(tape(plane, l)), transposed(net.input(l)), net.shape.width[l]}; },
        [=](Index row, Index column, auto lanes, auto sum) {
          lanes.store(out.at(row, column), offset.data ? sum - lanes.load(offset.at(row, column)) : sum);
        });
  }

  // The rest are steps of the passes above.

  struct Store {
    Rows<float> out;

    template <class Lanes, class Value>
    LWOT_KERNEL void operator()(Index row, Index column, Lanes lanes, Value sum) const {
      lanes.store(out.at(row, column), sum);
    }
  };

  // A first derivative needs each slope once, so delta takes its place.
  template <Order order>
  LWOT_KERNEL Rows<float> slopes(int l) const {
    return tape(order == Order::kSecond ? kSlope : kDelta, l);
  }

  // input A_l + (the plane of layer l - 1) W_l
  template <class Finish>
  LWOT_KERNEL void from_below(int l, Rows<const float> input, Plane plane, Finish finish) {
    const IcnnShape& shape = net.shape;
    team.product(
        rows, shape.width[l], l == 0 || l == shape.layers ? 1 : 2,
        [&](int t) {
          return t == 0 ? Term{plain(input), plain(net.input(l)), shape.dim}
                        : Term{plain(tape(plane, l - 1)), plain(net.convex(l)), shape.width[l - 1],
                               !net.projected};
        },
        finish);
  }

  // (the plane of layer l + 1) W_(l+1)^T
  template <class Finish>
  LWOT_KERNEL void from_above(int l, Plane plane, Finish finish) {
    const Term term{plain(tape(plane, l + 1)), transposed(net.convex(l + 1)), net.shape.width[l + 1],
                    !net.projected};
    team.product(rows, net.shape.width[l], 1, [&](int) { return term; }, finish);
  }

  // Also takes the first step of the reverse pass, which needs no product.
  template <Order order>
  LWOT_KERNEL void forward() {
    const int layers = net.shape.layers;
    const float* seeds = tape.scalars(kSeed);
    for (int l = 0; l < layers; ++l) {
      const Rows<float> z = tape(kValue, l), slope = slopes<order>(l), delta = tape(kDelta, l),
                        adjoint = tape(kAdjoint, l);
      const float *bias = net.bias(l), *output = l == layers - 1 ? net.output() : nullptr;
      from_below(l, tape.x(), kValue, [=](Index row, Index column, auto lanes, auto sum) {
        const auto u = sum + lanes.load(bias + column), square = u * u + kSoftness;
        const auto inverse = inverse_root(square);
        lanes.store(z.at(row, column), 0.5f * (u + square * inverse));
        if (order == Order::kZeroth) return;
        const auto s = 0.5f + 0.5f * u * inverse;
        auto curvature = 0.5f * kSoftness * inverse * inverse * inverse;
        lanes.store(slope.at(row, column), s);
        if (output) {
          const auto g = seeds[row] * nonnegative(lanes.load(output + column));
          lanes.store(delta.at(row, column), g * s);
          curvature *= g;
        }
        if (order == Order::kSecond) lanes.store(adjoint.at(row, column), curvature);
      });
    }
    const Rows<float> out = tape(kValue, layers);
    const float* bias = net.bias(layers);
    from_below(layers, tape.x(), kValue, [=](Index row, Index column, auto lanes, auto sum) {
      lanes.store(out.at(row, column), seeds[row] * (sum + lanes.load(bias + column)));
    });
  }
};

}  // namespace lwot::LWOT_BACKEND
