// The units of work that a device hands to its teams (see schedule.h). Each is copied to the GPU whole.
#pragma once

#include "common/random.h"
#include "icnn/invert.h"
#include "icnn/weight_gradient.h"

namespace lwot::LWOT_BACKEND {

// The scratch memory of the models that run together. Offsets are from a model's own start.
struct Workspace {
  TapeLayout layout;
  Index slices;                    // of a chunk's rows, each with a running gradient of its own
  Index other_tape, sums, mapped;  // offsets
  Index size;                      // for one model
  float* data = nullptr;
  Index first_model = 0;

  LWOT_KERNEL float* of(Index model) const { return data + (model - first_model) * size; }
  LWOT_KERNEL Tape tape(Index model, Index row, Index offset = 0) const {
    return {layout, of(model) + offset, row};
  }
};

// Rows first .. first + count of a batch, which lie in the tape from `slot` on.
struct RowSpan {
  Index model, first, slot, count;
};

// Rows first .. first + count of a batch, which fill the tape from its start.
struct Chunk {
  Index first, count;
  Index most;  // rows in any chunk of this batch

  // A part lies in the same slots in every chunk, so its team need not wait for the others.
  LWOT_INLINE RowSpan part(Index model, Index index, Index parts) const {
    const Index size = ceil_div(most, parts), slot = smaller(index * size, count);
    return {model, first + slot, slot, smaller(size, count - slot)};
  }
};

template <class Team>
LWOT_KERNEL Passes<Team> passes_for(Team& team, const IcnnShape& shape, const float* weights,
                                    const Workspace& workspace, RowSpan span, Index offset = 0) {
  return {team,
          {shape, weights + span.model * shape.size},
          workspace.tape(span.model, span.slot, offset),
          span.count};
}

// One of the four passes of IcnnProblem.
template <IcnnPass pass>
struct ApplyJob {
  IcnnProblem problem;
  Workspace workspace;

  template <class Team>
  LWOT_KERNEL void operator()(Team& team, RowSpan span) const {
    const Index dim = problem.shape.dim, first = span.model * problem.rows + span.first;
    const float *x = problem.x + first * dim, *upstream = problem.upstream;
    Passes<Team> f = passes_for(team, problem.shape, problem.weights, workspace, span);
    f.read([=](Index row) { return x + row * dim; },
           [=](Index row) { return pass == IcnnPass::kValueBackward ? upstream[first + row] : 1.0f; });
    if constexpr (pass == IcnnPass::kValue) {
      f.value(problem.result + first);
    } else if constexpr (pass == IcnnPass::kGradientBackward) {
      const Rows<float> direction = f.tape.direction();
      team.each(span.count, dim, [=](Index row, Index column, auto lanes) {
        lanes.store(direction.at(row, column), lanes.load(upstream + (first + row) * dim + column));
      });
      f.template differentiate<Order::kSecond>();
      f.differentiate_again();
      if (problem.result) f.to_input(kAdjoint, {problem.result + first * dim, dim});
    } else {
      f.template differentiate<Order::kFirst>();
      if (problem.result) f.to_input(kDelta, {problem.result + first * dim, dim});
    }
  }
};

struct InvertJob {
  InvertProblem problem;
  Workspace workspace;

  template <class Team>
  LWOT_KERNEL void operator()(Team& team, RowSpan span) const {
    const Index dim = problem.shape.dim, start = (span.model * problem.rows + span.first) * dim;
    Passes<Team> f = passes_for(team, problem.shape, problem.weights, workspace, span);
    invert(f, {problem.y + start, dim}, {problem.x + start, dim}, problem.steps);
  }
};

// What fixes the batches that a potential draws at one of its steps.
struct Sampling {
  Potential potential;
  const std::int64_t* keys;
  Index dim, step;
  bool of_phi;
};

// One model's.
class Batch {
 public:
  LWOT_KERNEL Batch(const Sampling& sampling, Index model)
      : count_(sampling.potential.count),
        dim_(sampling.dim),
        samples_(sampling.potential.samples + model * count_ * dim_),
        drawn_(sampling.potential.batch < count_) {
    if (!drawn_) return;
    const Index step = sampling.potential.state.steps[model] + sampling.step;
    random_ = RandomStream(sampling.keys[model], 2 * step + sampling.of_phi);
  }

  LWOT_KERNEL const float* operator()(Index row) const {
    return samples_ + dim_ * (drawn_ ? random_.below(count_, row) : row);
  }

 private:
  Index count_, dim_;
  const float* samples_;
  bool drawn_;
  RandomStream random_{0, 0};
};

struct MinimaxJob {
  MinimaxProblem problem;
  Workspace workspace;
  Index step;  // of the potential that draws the batch, within this call

  LWOT_INLINE Sampling sampling(bool of_phi) const {
    return {of_phi ? problem.phi : problem.psi, problem.keys, problem.shape.dim, step, of_phi};
  }

  template <class Team>
  LWOT_KERNEL Passes<Team> psi_on_batch(Team& team, RowSpan span) const {
    const Batch x(sampling(false), span.model);
    Passes<Team> psi = passes_for(team, problem.shape, problem.psi.state.weights, workspace, span);
    psi.net.projected = step > 0;
    psi.read([&](Index row) { return x(span.first + row); });
    return psi;
  }

  LWOT_KERNEL Rows<float> mapped(Index model) const {
    return {workspace.of(model) + workspace.mapped, problem.shape.dim};
  }
};

// Lines 3 and 4 of Algorithm 1. dJ/d(grad psi) = (grad phi(grad psi(x)) - x) / batch.
struct PsiJob : MinimaxJob {
  template <class Team>
  LWOT_KERNEL void operator()(Team& team, RowSpan span) const {
    Passes<Team> psi = psi_on_batch(team, span);
    Passes<Team> phi =
        passes_for(team, problem.shape, problem.phi.state.weights, workspace, span, workspace.other_tape);
    phi.net.projected = step >= problem.psi.steps;
    float* seeds = phi.tape.scalars(kSeed);
    team.each(span.count, 1, [=](Index row, Index, auto) { seeds[row] = 1.0f; });
    psi.template differentiate<Order::kSecond>();
    psi.to_input(kDelta, phi.tape.x());
    phi.template differentiate<Order::kFirst>();
    phi.to_input(kDelta, psi.tape.direction(), psi.tape.x());
    psi.differentiate_again();
  }
};

// grad psi on psi's last batch, which holds through all of phi's steps.
struct MapJob : MinimaxJob {
  template <class Team>
  LWOT_KERNEL void operator()(Team& team, RowSpan span) const {
    Passes<Team> psi = psi_on_batch(team, span);
    psi.template differentiate<Order::kFirst>();
    const Rows<float> images = mapped(span.model).from(span.first);
    psi.to_input(kDelta, images);
    if (problem.refine_steps == 0) return;
    Passes<Team> phi =
        passes_for(team, problem.shape, problem.phi.state.weights, workspace, span, workspace.other_tape);
    invert(phi, psi.tape.x(), images, problem.refine_steps);
  }
};

// Lines 6 and 7. The rows are the mapped batch of x, then a batch of y.
struct PhiJob : MinimaxJob {
  LWOT_INLINE float image_seed() const { return -1.0f / float(problem.psi.batch); }
  LWOT_INLINE float y_seed() const { return 1.0f / float(problem.phi.batch); }

  template <class Team>
  LWOT_KERNEL void operator()(Team& team, RowSpan span) const {
    const Batch y(sampling(true), span.model);
    const Rows<float> images = mapped(span.model).from(span.first);
    const Index first_y = problem.psi.batch - span.first;
    Passes<Team> phi = passes_for(team, problem.shape, problem.phi.state.weights, workspace, span);
    phi.net.projected = step > 0;
    phi.read([&](Index row) -> const float* { return row < first_y ? images.at(row) : y(row - first_y); },
             [&](Index row) { return row < first_y ? image_seed() : y_seed(); });
    phi.template differentiate<Order::kFirst>();
  }
};

// Adds a slice of a chunk to the running gradient of a patch. The last part goes straight to the sink.
template <class Sink>
struct PatchJob {
  IcnnShape shape;
  Workspace workspace;
  Sink sink;
  Order order;
  float scale;
  Chunk chunk;
  bool last;

  template <class Team>
  LWOT_KERNEL void operator()(Team& team, Index model, Index slice, const Patch& whole) const {
    const Patch patch = whole;
    const RowSpan span = chunk.part(model, slice, workspace.slices);
    float* sums = workspace.of(model) + workspace.sums + slice * shape.size;
    const auto take = sink.open(shape, model, patch);
    const bool add = chunk.first > 0, done = last;
    const float factor = scale;
    patch_gradient(team, patch, workspace.tape(model, span.slot), span.count, order,
                   [=](Index row, Index column, auto lanes, auto sum) {
                     const Index i = patch.at(row, column);
                     if (add) sum += lanes.load(sums + i);
                     done ? take(i, lanes, factor * sum) : lanes.store(sums + i, sum);
                   });
  }
};

// Hands the total of several slices to the sink.
template <class Sink>
struct TotalJob {
  IcnnShape shape;
  Workspace workspace;
  Sink sink;
  float scale;

  template <class Team>
  LWOT_KERNEL void operator()(Team& team, Index model, Index, const Patch& patch) const {
    const float* sums = workspace.of(model) + workspace.sums;
    const auto take = sink.open(shape, model, patch);
    team.each(patch.rows, patch.columns, [&](Index row, Index column, auto lanes) {
      const Index i = patch.at(row, column);
      auto total = lanes.load(sums + i);
      for (Index slice = 1; slice < workspace.slices; ++slice)
        total += lanes.load(sums + slice * shape.size + i);
      take(i, lanes, scale * total);
    });
  }
};

}  // namespace lwot::LWOT_BACKEND
