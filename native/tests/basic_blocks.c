// A build with -fsanitize-coverage=trace-pc calls this in every basic block.
#include <stdint.h>

_Thread_local uint64_t basic_blocks;

#ifdef __clang__
__attribute__((no_sanitize("coverage", "thread"))) void __sanitizer_cov_trace_pc(void) {
    basic_blocks++;
}
#endif
