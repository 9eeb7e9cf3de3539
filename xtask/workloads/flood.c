// flood THREADS CALLS: each thread makes CALLS system calls, alternately reading one byte of /dev/zero and
// writing it to /dev/null. Prints the nanoseconds that it took.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long calls;

static void *flood(void *unused) {
    int in = open("/dev/zero", O_RDONLY), out = open("/dev/null", O_WRONLY);
    char byte;
    for (long call = 0; call < calls; call += 2) {
        if (read(in, &byte, 1) != 1 || write(out, &byte, 1) != 1) exit(1);
    }
    return unused;
}

int main(int argc, char **argv) {
    struct timespec start, end;
    if (argc != 3) return 2;
    int count = atoi(argv[1]);
    calls = atol(argv[2]);
    pthread_t threads[count];
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, flood, NULL);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec);
}
