// All the suite's kernels, in one module so that a slow compiler runs once. This file is embedded
// as text and compiled by the back end under test. fixtures.c has the host's twins of iota and mix.
#include <headrace/kernel.h>

HR_KERNEL(iota, HR_OUT(uint32_t, y), HR_U32(seed)) {
    HR_FOR (i) y[i] = (seed + (uint32_t)i) * 2654435761U;
}

// The order of any two launches shows in the result.
HR_KERNEL(mix, HR_INOUT(uint32_t, y), HR_IN(uint32_t, x), HR_U32(salt)) {
    HR_FOR (i) y[i] = y[i] * 31U + (x[i] ^ salt);
}

// It may work in place on `a`.
HR_KERNEL(blend, HR_OUT(uint32_t, y), HR_IN(uint32_t, a), HR_U32(a_words), HR_IN(uint32_t, b),
          HR_U32(b_words), HR_U32(salt)) {
    HR_FOR (i) y[i] = a[i % a_words] * 31U + (b[(i + 1) % b_words] ^ salt);
}

// As `mix`, for each pair of members.
HR_KERNEL(mix_tables, HR_U32(salt), HR_INOUT_TABLE(uint32_t, ys, items / words),
          HR_IN_TABLE(uint32_t, xs, items / words), HR_I32(words)) {
    HR_FOR (i) {
        HR_GLOBAL uint32_t *y = ys[i / words] + i % words;
        *y = *y * 31U + (xs[i / words][i % words] ^ salt);
    }
}

HR_KERNEL(add_range_size, HR_INOUT(uint32_t, y)) {
    HR_FOR (i) y[i] += (uint32_t)HR_ITEMS;
}

// As many parameters as there can be, with sizes that alternate to expose wrong padding. There is
// no f64, which not every device has.
HR_KERNEL(echo, HR_I32(a), HR_OUT(int64_t, whole), HR_U32(b), HR_I64(c), HR_F32(d), HR_U64(e),
          HR_I32(f), HR_OUT(float, real), HR_F32(g), HR_I64(h), HR_U32(j), HR_U32(k), HR_U64(l),
          HR_I32(m), HR_I64(n), HR_F32(o)) {
    HR_FOR (i) {
        whole[0] = a, whole[1] = b, whole[2] = c, whole[3] = (int64_t)e, whole[4] = f;
        whole[5] = h, whole[6] = j, whole[7] = k, whole[8] = (int64_t)l, whole[9] = m;
        whole[10] = n;
        real[0] = d, real[1] = g, real[2] = o;
    }
}

// Each lane reads what others wrote before the barrier.
HR_GROUP_KERNEL(row_facts, HR_OUT(float, facts), HR_INOUT(float, scratch), HR_IN(float, x),
                HR_I32(width)) {
    HR_FOR_GROUP (row) {
        float sum, most;
        HR_FOR_LANES (j, width) scratch[row * width + j] = x[row * width + width - 1 - j];
        HR_BARRIER();
        HR_SUM(sum, j, width, scratch[row * width + width - 1 - j]);
        HR_MAX(most, j, width, x[row * width + j]);
        if (HR_LEADER) facts[2 * row] = sum, facts[2 * row + 1] = most;
    }
}

// Each row's sums of `x` times 1, 2 and 3, and then of its two halves times 1 to 5.
HR_GROUP_KERNEL(several_sums, HR_OUT(float, y), HR_IN(float, x), HR_I32(width)) {
    HR_FOR_GROUP (row) {
        float few[3], many[10];
        HR_SUM_N(few, k, j, width, x[row * width + j] * (float)(k + 1));
        HR_SUM_N(many, k, j, width / 2,
                 x[row * width + k / 5 * (width / 2) + j] * (float)(k % 5 + 1));
        HR_FOR_LANES (k, 13) y[row * 13 + k] = k < 3 ? few[k] : many[k - 3];
    }
}

// The last lane stores the results, which shows that every lane gets them.
HR_GROUP_KERNEL(whole_sums, HR_OUT(int64_t, y), HR_IN(int32_t, x), HR_I32(width)) {
    HR_FOR_GROUP (row) {
        int32_t narrow;
        int64_t wide;
        HR_SUM_I32(narrow, j, width, x[row * width + j]);
        HR_SUM_I64(wide, j, width, (int64_t)x[row * width + j] * 1000);
        HR_FOR_LANES (j, HR_GROUP_LANES)
            if (j == HR_GROUP_LANES - 1) y[2 * row] = narrow, y[2 * row + 1] = wide;
    }
}

HR_GROUP_KERNEL(find_greatest, HR_OUT(float, y), HR_IN(float, x), HR_I32(width)) {
    HR_FOR_GROUP (row) {
        int index;
        float greatest;
        HR_ARGMAX(index, greatest, j, width, x[row * width + j]);
        if (HR_LEADER) y[2 * row] = (float)index, y[2 * row + 1] = greatest;
    }
}

HR_FUNCTION uint32_t from_the_end(HR_LOCAL const uint32_t *row, int64_t j) { return row[199 - j]; }

// Reverses rows of 200 and adds the next row's number, with arguments on both sides of the arrays.
HR_GROUP_KERNEL(reverse_rows, HR_SHARED(uint32_t, copy, 2 * 100), HR_INOUT(uint32_t, y),
                HR_SHARED(uint8_t, next, 1), HR_U32(salt)) {
    HR_FOR_GROUP (row) {
        HR_FOR_LANES (j, 200) copy[j] = y[row * 200 + j];
        if (HR_LEADER) *next = (uint8_t)(row + 1);
        HR_BARRIER();
        HR_FOR_LANES (j, 200) y[row * 200 + j] = from_the_end(copy, j) + *next + salt;
    }
}

HR_KERNEL(widen, HR_OUT(float, y), HR_IN(hr_f16, a), HR_IN(hr_bf16, b)) {
    HR_FOR (i) y[2 * i] = hr_f16_to_float(a[i]), y[2 * i + 1] = hr_bf16_to_float(b[i]);
}

HR_KERNEL(fast_exp, HR_INOUT(float, y)) {
    HR_FOR (i) y[i] = hr_fast_expf(y[i]);
}

HR_KERNEL(narrow, HR_OUT(hr_f16, a), HR_OUT(hr_bf16, b), HR_IN(float, x)) {
    HR_FOR (i) a[i] = hr_f16_from_float(x[2 * i]), b[i] = hr_bf16_from_float(x[2 * i + 1]);
}

HR_KERNEL(give_up, HR_I32(should)) {
    if (should) HR_FAIL("told to give up");
}

HR_KERNEL(refuse_odd, HR_IN(uint32_t, x)) {
    HR_FOR (i) {
        if (x[i] % 4 == 1) HR_FAIL("an item leaves one");
        if (x[i] % 4 == 3) HR_FAIL("three are left by an item");
    }
}

HR_GROUP_KERNEL(refuse_row, HR_OUT(float, sums), HR_I64(bad)) {
    HR_FOR_GROUP (row) {
        float sum;
        HR_SUM(sum, j, 200, (float)(row == bad));
        HR_FOR_LANES (j, 200)
            if (sum > 0 && j == 77) HR_FAIL("a bad row");
        if (HR_LEADER) sums[row] = sum;
    }
}

HR_KERNEL(leave_items, HR_INOUT(uint32_t, y)) {
    HR_FOR (i) {
        if (i % 5 == 1) return;
        if (i % 5 == 2) break;
        if (i % 5 == 3) continue;
        y[i]++;
    }
}

HR_GROUP_KERNEL(leave_rows, HR_INOUT(uint32_t, y)) {
    HR_FOR_GROUP (row) {
        if (row % 5 == 1) return;
        if (row % 5 == 2) break;
        if (row % 5 == 3) continue;
        if (HR_LEADER) y[row]++;
    }
}

// A kernel in the device's own language. Each lane of a grid writes `base` plus its own index.
#if defined(__CUDACC__) || defined(__HIPCC_RTC__)
extern "C" __global__ void own_language(uint32_t *y, uint32_t base) {
    uint32_t width = gridDim.x * blockDim.x;
    uint32_t i = (blockIdx.y * blockDim.y + threadIdx.y) * width + blockIdx.x * blockDim.x;
    y[i + threadIdx.x] = base + i + threadIdx.x;
}
#elif defined(__OPENCL_VERSION__)
__kernel void own_language(__global uint *y, uint base) {
    uint i = (uint)(get_global_id(1) * get_global_size(0) + get_global_id(0));
    y[i] = base + i;
}
#endif
