// spin MS: watches the clock for that long, 30 calls deep, and prints the nanoseconds that were taken from it by
// interrupts and other threads. Timing a fixed amount of work would add the CPU's own swings in speed, which on a
// virtual machine are as large as what is measured.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Reading the clock takes far less, and an interrupt more.
#define LEAST_GAP_NS 500

static volatile long taken;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noinline)) static void descend(int depth, long length) {
    if (depth > 0) descend(depth - 1, length);
    for (long last = now(), end = last + length, time; depth == 0 && last < end; last = time) {
        time = now();
        if (time - last > LEAST_GAP_NS) taken += time - last;
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    descend(30, atol(argv[1]) * 1000000);
    printf("%ld\n", taken);
}
