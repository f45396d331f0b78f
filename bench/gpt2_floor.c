// The fastest way that we know to read memory on a CPU: the floor under GPT-2's decoding time.
#include <headrace/kernel.h>

typedef uint64_t cache_line __attribute__((vector_size(64)));

// An item reads its `lines` cache lines as `runs` interleaved runs, and prefetches each into the
// second-level cache from `ahead` lines before, unless that is 0. The best choice varies by CPU.
// `lines` is a multiple of `runs`. The sums keep the reads from being optimised away.
#define READ_KERNEL(name, runs) \
    HR_GROUP_KERNEL(name, HR_OUT(uint64_t, sums), HR_IN(uint64_t, memory), HR_I64(lines), \
                    HR_I64(ahead)) { \
        HR_FOR_GROUP (i) \
            sums[i] = read_runs((const cache_line *)memory + i * lines, lines, runs, ahead); \
    }

static inline __attribute__((always_inline)) uint64_t
read_runs(const cache_line *start, int64_t lines, int runs, int64_t ahead) {
    const int64_t length = lines / runs;
    cache_line sum = {0};
    for (int64_t i = 0; i < length; i++) {
        for (int run = 0; run < runs; run++) {
            const cache_line *line = start + run * length + i;
            if (ahead) __builtin_prefetch(line + ahead, 0, 2);
            sum += *line;
        }
    }
    return sum[0] + sum[1] + sum[2] + sum[3] + sum[4] + sum[5] + sum[6] + sum[7];
}

READ_KERNEL(read_1, 1)
READ_KERNEL(read_4, 4)
READ_KERNEL(read_8, 8)
