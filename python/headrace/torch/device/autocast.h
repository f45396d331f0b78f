// torch.autocast for the device, by the lists that PyTorch has for CUDA.
#pragma once

#include "calls.h"

#include <span>

// ATen/autocast_mode.h declares these, but including it would double the time to compile.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor &tensor, DeviceType device_type);
} // namespace at::autocast

namespace headrace {

enum class Cast { LOWER_PRECISION_FP, FP32, FP32_SET_OPT_DTYPE, PROMOTE };

class AutocastKernel final : public c10::OperatorKernel {
    Cast cast;

    static bool is_eligible(const at::Tensor &tensor) {
        return is_ours(tensor) && tensor.is_floating_point() && tensor.dtype() != at::kDouble;
    }

  public:
    explicit AutocastKernel(Cast cast) : cast(cast) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, Stack *stack) {
        c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::AutocastPrivateUse1);
        auto arguments = std::span(*stack).last(op.schema().arguments().size());
        if (cast == Cast::FP32_SET_OPT_DTYPE) {
            IValue &dtype = arguments[*op.schema().argumentIndexWithName("dtype")];
            if (dtype.isNone() && is_eligible(arguments[0].toTensor())) dtype = at::kFloat;
            return op.callBoxed(stack);
        }
        at::ScalarType dtype =
            cast == Cast::FP32 ? at::kFloat : at::autocast::get_autocast_dtype(device_type);
        for (const IValue &each : arguments) {
            for_each_tensor(each, [&](const at::Tensor &tensor) {
                if (cast == Cast::PROMOTE && is_eligible(tensor))
                    dtype = c10::promoteTypes(dtype, tensor.scalar_type());
            });
        }
        for (IValue &each : arguments) {
            each = map_tensors(each, device_type, [&](const at::Tensor &tensor) {
                return at::autocast::cached_cast(dtype, tensor, device_type);
            });
        }
        op.callBoxed(stack);
    }
};

} // namespace headrace
