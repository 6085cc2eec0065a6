// The order of the jobs, on any device. A batch goes through in chunks, so memory does not grow with it:
// first the passes, with the rows shared out, then the weights' gradient, with the patches shared out.
// A *device* has three operations, each over all its models:
//
//   device.for_rows(job, chunk)       job(team, span), over spans that cover the chunk
//   device.for_patches(job, slices)   job(team, model, slice, patch); a slice sees its own rows' work
//   device.wait()                     later jobs see all earlier work
#pragma once

#include "icnn/jobs.h"

namespace lwot::LWOT_BACKEND {

LWOT_INLINE Index most_rows(const IcnnProblem& problem) { return problem.rows; }
LWOT_INLINE Index most_rows(const InvertProblem& problem) { return problem.rows; }
LWOT_INLINE Index most_rows(const MinimaxProblem& problem) { return problem.psi.batch + problem.phi.batch; }

LWOT_INLINE Workspace plan_workspace(const IcnnProblem& problem, Index chunk, Index slices) {
  const TapeLayout layout(problem.shape, even_part(problem.rows, chunk));
  const Plane last = problem.pass == IcnnPass::kValue              ? kValue
                     : problem.pass == IcnnPass::kGradientBackward ? kAdjoint
                                                                   : kDelta;
  const bool in_parts = problem.dL_dweights && (slices > 1 || problem.rows > chunk);
  const Index sums = layout.size(last), size = sums + (in_parts ? slices * problem.shape.size : 0);
  return {layout, slices, 0, sums, 0, round_up(size, kLine)};
}

LWOT_INLINE Workspace plan_workspace(const InvertProblem& problem, Index chunk, Index) {
  const TapeLayout layout(problem.shape, even_part(problem.rows, chunk));
  return {layout, 1, 0, 0, 0, layout.size(kDelta)};
}

LWOT_INLINE Workspace plan_workspace(const MinimaxProblem& problem, Index chunk, Index slices) {
  const Index rows = most_rows(problem);
  const TapeLayout layout(problem.shape, smaller(rows, chunk));
  const Index other_tape = layout.size(kAdjoint), sums = other_tape + layout.size(kDelta);
  const Index mapped = round_up(sums + (slices > 1 || rows > chunk ? slices * problem.shape.size : 0), kLine);
  return {layout, slices, other_tape,
          sums,   mapped, round_up(mapped + problem.psi.batch * problem.shape.dim, kLine)};
}

template <class Visit>
void each_chunk(const Workspace& workspace, Index rows, Visit visit) {
  const Index most = even_part(rows, workspace.layout.rows);
  for (Index first = 0; first < rows; first += most) visit(Chunk{first, smaller(most, rows - first), most});
}

template <class Device, class Job>
void sweep(Device& device, const Job& job, Index rows) {
  each_chunk(job.workspace, rows, [&](Chunk chunk) { device.for_rows(job, chunk); });
  device.wait();
}

// As sweep, and `scale` times the gradient in the weights goes to the sink. There is at least one row.
template <class Device, class Job, class Sink>
void sweep_to_sink(Device& device, const Job& job, Index rows, Order order, float scale, const Sink& sink) {
  const Workspace& workspace = job.workspace;
  const bool sliced = workspace.slices > 1;
  each_chunk(workspace, rows, [&](Chunk chunk) {
    const bool last = !sliced && chunk.first + chunk.count == rows;
    device.for_rows(job, chunk);
    if (!sliced) device.wait();
    device.for_patches(PatchJob<Sink>{job.problem.shape, workspace, sink, order, scale, chunk, last},
                       workspace.slices);
    if (!sliced) device.wait();
  });
  if (!sliced) return;
  device.wait();
  device.for_patches(TotalJob<Sink>{job.problem.shape, workspace, sink, scale}, 1);
  device.wait();
}

template <IcnnPass pass, class Device>
void schedule_pass(Device& device, const IcnnProblem& problem, const Workspace& workspace) {
  const ApplyJob<pass> job{problem, workspace};
  if (!problem.dL_dweights) return sweep(device, job, problem.rows);
  sweep_to_sink(device, job, problem.rows,
                pass == IcnnPass::kGradientBackward ? Order::kSecond : Order::kFirst, 1.0f,
                StoreGradient{problem.weights, problem.dL_dweights});
}

template <class Device>
void schedule(Device& device, const IcnnProblem& problem, const Workspace& workspace) {
  switch (problem.pass) {
    case IcnnPass::kValue:
      return schedule_pass<IcnnPass::kValue>(device, problem, workspace);
    case IcnnPass::kGradient:
      return schedule_pass<IcnnPass::kGradient>(device, problem, workspace);
    case IcnnPass::kValueBackward:
      return schedule_pass<IcnnPass::kValueBackward>(device, problem, workspace);
    case IcnnPass::kGradientBackward:
      return schedule_pass<IcnnPass::kGradientBackward>(device, problem, workspace);
  }
}

template <class Device>
void schedule(Device& device, const InvertProblem& problem, const Workspace& workspace) {
  sweep(device, InvertJob{problem, workspace}, problem.rows);
}

// Algorithm 1. The caller adds the steps taken to both counts afterwards.
template <class Device>
void schedule(Device& device, const MinimaxProblem& problem, const Workspace& workspace) {
  const Potential &psi = problem.psi, &phi = problem.phi;
  Index psi_step = 0, phi_step = 0;
  for (Index iteration = 0; iteration < problem.iterations; ++iteration) {
    for (Index k = 0; k < psi.steps; ++k, ++psi_step) {
      sweep_to_sink(device, PsiJob{{problem, workspace, psi_step}}, psi.batch, Order::kSecond,
                    1.0f / float(psi.batch), Descend{psi.state, problem.options, problem.rates, psi_step});
    }
    sweep(device, MapJob{{problem, workspace, psi_step - 1}}, psi.batch);
    for (Index l = 0; l < phi.steps; ++l, ++phi_step) {
      sweep_to_sink(device, PhiJob{{problem, workspace, phi_step}}, psi.batch + phi.batch, Order::kFirst,
                    1.0f, Descend{phi.state, problem.options, problem.rates + kRateGroups, phi_step});
    }
  }
}

}  // namespace lwot::LWOT_BACKEND
