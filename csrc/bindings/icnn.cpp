#include <pybind11/stl.h>

#include "bindings/call.h"

namespace lwot {
namespace {

IcnnShape icnn_shape(Index dim, const std::vector<Index>& hidden) {
  require(!hidden.empty() && hidden.size() <= kMostLayers, "there must be 1 to 16 hidden layers");
  IcnnShape shape{};
  shape.layers = int(hidden.size());
  shape.dim = dim;
  for (int l = 0; l <= shape.layers; ++l) {
    shape.width[l] = l < shape.layers ? hidden[l] : dim;
    require(0 < shape.width[l] && shape.width[l] <= 1 << 20, "the dimension and widths must be 1 to 2^20");
    shape.input_start[l] = shape.size;
    shape.size += checked_product({dim, shape.width[l]}) + shape.width[l];
  }
  for (int l = 1; l <= shape.layers; ++l) {
    shape.convex_start[l] = shape.size;
    shape.size += shape.width[l - 1] * (l < shape.layers ? shape.width[l] : 1);
  }
  return shape;
}

// weights, moments, steps taken, samples, their count, batch, steps in an iteration
using PotentialArguments = std::tuple<py::handle, py::handle, py::handle, py::handle, Index, Index, Index>;

Potential potential(const Call& call, const PotentialArguments& arguments, Index models,
                    const IcnnShape& shape) {
  const auto& [weights, moments, taken, samples, count, batch, steps] = arguments;
  require(0 < batch && batch <= count && count <= INT32_MAX && steps > 0,
          "a batch or a count of steps is out of range");
  return {adam_state(call, weights, moments, taken, models, shape.size),
          call.data<float>("samples", samples, {models, count, shape.dim}), count, batch, steps};
}

}  // namespace

void bind_icnn(py::module_& module) {
  module.def("icnn", [](int threads, py::handle x, py::handle weights, Index models, Index rows, Index dim,
                        const std::vector<Index>& hidden, bool gradient, py::handle upstream,
                        py::handle result, py::handle dL_dweights) {
    Call call(x, threads);
    const IcnnShape shape = icnn_shape(dim, hidden);
    const bool backward = !upstream.is_none();
    require(models > 0 && rows > 0, "there must be a model and a row");
    require(backward || (!result.is_none() && dL_dweights.is_none()), "a forward pass has one result");
    const IcnnPass pass = backward ? (gradient ? IcnnPass::kGradientBackward : IcnnPass::kValueBackward)
                                   : (gradient ? IcnnPass::kGradient : IcnnPass::kValue);
    call.run(IcnnProblem{
        shape, pass, models, rows, call.data<float>("x", x, {models, rows, dim}),
        call.data<float>("weights", weights, {models, shape.size}),
        call.data_or_null<float>("upstream", upstream, {models, rows, gradient ? dim : 1}),
        call.data_or_null<float>("result", result, {models, rows, pass == IcnnPass::kValue ? 1 : dim}),
        call.data_or_null<float>("dL_dweights", dL_dweights, {models, shape.size})});
  });

  module.def("invert", [](int threads, py::handle x, py::handle y, py::handle weights, Index models,
                          Index rows, Index dim, const std::vector<Index>& hidden, Index steps) {
    Call call(x, threads);
    const IcnnShape shape = icnn_shape(dim, hidden);
    require(models > 0 && rows > 0, "there must be a model and a row");
    call.run(InvertProblem{shape, models, rows, steps, call.data<float>("x", x, {models, rows, dim}),
                           call.data<float>("y", y, {models, rows, dim}),
                           call.data<float>("weights", weights, {models, shape.size})});
  });

  module.def("minimax", [](int threads, const PotentialArguments& psi, const PotentialArguments& phi,
                           py::handle rates, py::handle keys, Index models, Index dim,
                           const std::vector<Index>& hidden, Index iterations, Index refine_steps,
                           double beta1, double beta2, double epsilon) {
    Call call(std::get<0>(psi), threads);
    const IcnnShape shape = icnn_shape(dim, hidden);
    require(models > 0 && iterations >= 0, "there must be a model, and no negative count of iterations");
    call.run(MinimaxProblem{
        shape, models, iterations, refine_steps, potential(call, psi, models, shape),
        potential(call, phi, models, shape), call.data<float>("rates", rates, {models, 2, kRateGroups}),
        call.data<std::int64_t>("keys", keys, {models}), adam_options(beta1, beta2, epsilon)});
  });
}

}  // namespace lwot
