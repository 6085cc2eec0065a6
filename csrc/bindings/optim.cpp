#include "bindings/call.h"

namespace lwot {

AdamOptions adam_options(double beta1, double beta2, double epsilon) {
  return {float(beta1),           float(beta2),           float(1 - beta1), float(1 - beta2),
          float(std::log(beta1)), float(std::log(beta2)), float(epsilon)};
}

AdamState adam_state(const Call& call, py::handle weights, py::handle moments, py::handle steps, Index models,
                     Index size) {
  return {call.data<float>("weights", weights, {models, size}),
          call.data<float>("moments", moments, {models, 2, size}),
          call.data<std::int64_t>("steps", steps, {models})};
}

void bind_optim(py::module_& module) {
  module.def("project", [](int threads, py::handle weights, Index size) {
    Call call(weights, threads);
    call.run(ProjectProblem{size, call.data<float>("weights", weights, {size})});
  });

  module.def("adam", [](int threads, py::handle weights, py::handle moments, py::handle steps,
                        py::handle gradient, py::handle rates, Index models, Index size, double beta1,
                        double beta2, double epsilon, Index convex_start) {
    Call call(weights, threads);
    require(0 <= convex_start && convex_start <= size, "convex_start must lie within the weights");
    call.run(AdamProblem{models, size, adam_state(call, weights, moments, steps, models, size),
                         call.data<float>("gradient", gradient, {models, size}),
                         call.data<float>("rates", rates, {models}), adam_options(beta1, beta2, epsilon),
                         convex_start});
  });
}

}  // namespace lwot
