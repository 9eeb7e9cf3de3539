// pingpong ROUNDS: two processes on one CPU pass a byte to and fro, so that each round takes two switches.
// Prints how many times the kernel switched them out.
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static long switches(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 0, ping[2], pong[2];
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) || pipe(ping) || pipe(pong)) return 1;
    long before = switches(RUSAGE_SELF);
    char byte = 0;
    if (fork() == 0) {
        for (int i = 0; i < rounds; i++)
            if (read(ping[0], &byte, 1) != 1 || write(pong[1], &byte, 1) != 1) return 1;
        return 0;
    }
    for (int i = 0; i < rounds; i++)
        if (write(ping[1], &byte, 1) != 1 || read(pong[0], &byte, 1) != 1) return 1;
    wait(NULL);
    printf("%ld\n", switches(RUSAGE_SELF) - before + switches(RUSAGE_CHILDREN));
    return 0;
}
