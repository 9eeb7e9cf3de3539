// stalls LIMIT_MS STEP...: calls `handle`, and prints how many outermost calls took longer than the limit.
//   fast=N     N calls of 1 ms                      slow=MS   one call that works for 30 ms and sleeps for MS
//   nested=MS  the same, under three more calls     throw=N   N calls that work for 30 ms and then throw
//   rival=MS   a slow call on another thread, while this one makes fast calls
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "burn.h"

extern "C" FUNCTION void work(void) { FOR_MS(30) SPIN(20000); }

extern "C" FUNCTION void raise_error(void) { throw 7; }

extern "C" FUNCTION void handle(int depth, int ms, bool throws) {
    if (depth > 0) return handle(depth - 1, ms, throws);
    if (ms != 1) work();
    if (throws) raise_error();
    usleep(ms * 1000);
}

static std::chrono::milliseconds limit;
static std::atomic<int> over, caught;

extern "C" FUNCTION void call(int depth, int ms, bool throws) {
    auto start = std::chrono::steady_clock::now();
    try {
        handle(depth, ms, throws);
    } catch (int) {
        caught++;
    }
    over += std::chrono::steady_clock::now() - start > limit;
}

int main(int, char **argv) {
    // Where it is allowed, this keeps a busy machine from making a fast call slow.
    sched_param priority{1};
    sched_setscheduler(0, SCHED_FIFO, &priority);
    limit = std::chrono::milliseconds(atoi(argv[1]));
    for (char **step = argv + 2; *step; step++) {
        int value = atoi(strchr(*step, '=') + 1);
        auto is = [&](const char *verb) { return strncmp(*step, verb, strlen(verb)) == 0; };
        if (is("slow=") || is("nested=")) call(is("nested=") ? 3 : 0, value, false);
        for (int i = 0; i < value && (is("fast=") || is("throw=")); i++) call(0, is("fast="), is("throw="));
        if (is("rival=")) {
            std::atomic<bool> done{false};
            std::thread rival([&] { call(0, value, false), done = true; });
            while (!done) call(0, 1, false);
            rival.join();
        }
    }
    printf("over=%d caught=%d\n", over.load(), caught.load());
}
