// split MS: spends MS milliseconds of CPU time, 75% in three_quarters and 25% in one_quarter.
// Prints the nanoseconds of CPU time that it used.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline __attribute__((always_inline)) void spin_until(long long end) {
    while (cpu_ns() < end)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noipa)) void three_quarters(long long end) { spin_until(end); }
__attribute__((noipa)) void one_quarter(long long end) { spin_until(end); }

int main(int argc, char **argv) {
    const long long round_ns = 100000000;
    long long start = cpu_ns(), total = argc > 1 ? atoll(argv[1]) * 1000000 : round_ns;
    for (long long done = 0; done < total; done += round_ns) {
        long long length = total - done < round_ns ? total - done : round_ns;
        three_quarters(start + done + length * 3 / 4);
        one_quarter(start + done + length);
    }
    printf("%lld\n", cpu_ns());
    return 0;
}
