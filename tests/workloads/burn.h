// Using a given amount of CPU time, however busy the machine is.
#include <time.h>

#define FUNCTION __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static inline long long thread_cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

// Repeats the statement that follows for `ms` milliseconds of this thread's CPU time.
#define FOR_MS(ms) for (long long end_ms = thread_cpu_ms() + (ms); thread_cpu_ms() < end_ms;)

#define SPIN(rounds) for (volatile int round = 0; round < (rounds); round++) {}
