// spin ROUNDS: a fixed amount of work, 30 calls deep. Prints the nanoseconds that it took.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

__attribute__((noinline)) static void descend(int depth, long rounds) {
    if (depth > 0) {
        descend(depth - 1, rounds);
    } else {
        unsigned long value = 1;
        for (long round = 0; round < rounds; round++) value = value * 6364136223846793005UL + (value >> 29);
        sink = value;
    }
    sink++;
}

int main(int argc, char **argv) {
    struct timespec start, end;
    if (argc != 2) return 2;
    clock_gettime(CLOCK_MONOTONIC, &start);
    descend(30, atol(argv[1]));
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec);
}
