// story MS: a program whose profile changes over time, with names that are hard to show.
//
// The main thread spends MS milliseconds of CPU time in `opening`, then as many in `closing`, which works through
// an inlined function. Meanwhile a thread named like markup spends half as many under `recurse`, and a thread
// named like a terminal command sleeps MS milliseconds in `napping`.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static long long act_ns;
static volatile long sink;

static long long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline __attribute__((always_inline)) void inlined_spin(long long ns) {
    for (long long end = cpu_ns() + ns; cpu_ns() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noipa)) void opening(void) { inlined_spin(act_ns); }
__attribute__((noipa)) void closing(void) { inlined_spin(act_ns); }
__attribute__((noipa)) void innermost(void) { inlined_spin(act_ns / 2); }

__attribute__((noipa)) void recurse(int depth) {
    if (depth > 0) recurse(depth - 1);
    else innermost();
    sink++;
}

__attribute__((noipa)) void napping(void) {
    nanosleep(&(struct timespec){act_ns / 1000000000, act_ns % 1000000000}, NULL);
    sink++;
}

static void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "</script><b>");
    recurse(3);
    return unused;
}

static void *sleeper(void *unused) {
    pthread_setname_np(pthread_self(), "nap\033[2J\xc2\x9b");
    napping();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    act_ns = (argc > 1 ? atoll(argv[1]) : 200) * 1000000;
    pthread_create(&threads[0], NULL, worker, NULL);
    pthread_create(&threads[1], NULL, sleeper, NULL);
    opening();
    closing();
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    return 0;
}
