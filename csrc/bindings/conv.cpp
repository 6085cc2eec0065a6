#include <pybind11/stl.h>

#include <array>

#include "bindings/call.h"

namespace lwot {
namespace {

// models, records, length, pool, input channels, hidden channels, output channels, and the two filters' taps,
// and whether x has its channels first
using Sizes = std::array<Index, 10>;
using WeightTensors = std::array<py::object, 6>;
using OutputTensors = std::array<py::object, 5>;

ConvShape conv_shape(const Sizes& sizes) {
  for (int i = 0; i < 9; ++i) require(0 < sizes[i] && sizes[i] <= 1 << 30, "every size must be 1 to 2^30");
  const auto [models, records, length, pool, inputs, hidden, outputs, first_taps, second_taps, order] = sizes;
  const ConvShape shape{
      models, records, length, pool, {hidden, inputs, first_taps}, {outputs, hidden, second_taps}};
  require(pool <= length && shape.record_size() <= INT32_MAX, "a record must give 1 to 2^31 outputs");
  checked_product({models, records, length, hidden});
  return shape;
}

template <class Float>
ConvWeights<Float> conv_weights(const Call& call, const ConvShape& shape, const WeightTensors& tensors) {
  const auto filter = [&](const char* name, int i, const FilterShape& filter) {
    return call.data<float>(name, tensors[i], {shape.models, filter.outputs, filter.inputs, filter.taps});
  };
  const auto vector = [&](const char* name, int i, Index size) {
    return call.data<float>(name, tensors[i], {shape.models, size});
  };
  return {filter("first", 0, shape.first),     vector("first_bias", 1, shape.first.outputs),
          filter("second", 2, shape.second),   vector("second_bias", 3, shape.channels()),
          vector("gain", 4, shape.channels()), vector("shift", 5, shape.channels())};
}

ConvProblem conv_problem(const Call& call, const Sizes& sizes, py::handle x, const WeightTensors& weights,
                         const OutputTensors& outputs, double dropout) {
  require(0 <= dropout && dropout < 1, "dropout must be at least 0 and below 1");
  const ConvShape shape = conv_shape(sizes);
  const std::initializer_list<Index> pooled{shape.models, shape.records, shape.record_size()};
  return {shape,
          call.data<float>("x", x, {shape.models, shape.records, shape.length, shape.first.inputs}),
          sizes[9] != 0,
          conv_weights<const float>(call, shape, weights),
          {call.data<float>("y", outputs[0], pooled), call.data<float>("normalised", outputs[1], pooled),
           call.data<std::int32_t>("winners", outputs[2], pooled),
           call.data<float>("inverse_spread", outputs[3], {shape.models, shape.records}),
           call.data_or_null<float>("hidden", outputs[4],
                                    {shape.models, shape.records, shape.length, shape.first.outputs})},
          float(1 / (1 - dropout))};
}

}  // namespace

void bind_conv(py::module_& module) {
  module.def("conv_forward", [](int threads, const Sizes& sizes, py::handle x, const WeightTensors& weights,
                                const OutputTensors& outputs, double dropout, py::handle keys) {
    Call call(x, threads);
    const ConvProblem problem = conv_problem(call, sizes, x, weights, outputs, dropout);
    call.run(ConvForwardProblem{problem,
                                dropout > 0 ? call.data<std::int64_t>("keys", keys, {sizes[0]}) : nullptr,
                                std::uint32_t(dropout * 0x1p32)});
  });

  module.def("conv_backward", [](int threads, const Sizes& sizes, py::handle x, const WeightTensors& weights,
                                 const OutputTensors& outputs, double dropout, py::handle dL_dy,
                                 py::handle dL_dx, const WeightTensors& dL_dweights) {
    Call call(x, threads);
    const ConvProblem problem = conv_problem(call, sizes, x, weights, outputs, dropout);
    const ConvShape& shape = problem.shape;
    call.run(ConvBackwardProblem{
        problem, call.data<float>("dL_dy", dL_dy, {shape.models, shape.records, shape.record_size()}),
        call.data_or_null<float>("dL_dx", dL_dx,
                                 {shape.models, shape.records, shape.length, shape.first.inputs}),
        conv_weights<float>(call, shape, dL_dweights)});
  });
}

}  // namespace lwot
