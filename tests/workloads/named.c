// named MS [wait]: spends MS milliseconds in a function whose name is chosen with -DNAME, and is `alpha` by
// default. With `wait`, it first prints "ready" and reads a line. As a library, it is entered through `run`.
// guest flags: -DNAME=alpha -no-pie
// guest flags: -DNAME=omega -no-pie
// guest flags: -DNAME=alpha -shared -fPIC
// guest flags: -DNAME=omega -shared -fPIC
#include <stdio.h>
#include <stdlib.h>

#include "burn.h"

#ifndef NAME
#define NAME alpha
#endif

static FUNCTION void NAME(int ms) { FOR_MS(ms) SPIN(100000) }

FUNCTION void run(int ms) { NAME(ms); }

int main(int argc, char **argv) {
    if (argc > 2) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    run(argc > 1 ? atoi(argv[1]) : 0);
    return 0;
}
