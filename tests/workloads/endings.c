// endings: makes 50 quick calls and one of 300 ms to each of three functions, which end in different ways.
// guest flags: -O2 -fomit-frame-pointer
#include <unistd.h>

static volatile int sink;

__attribute__((noipa)) int nap(int slow) { return (slow ? usleep(300000) : 0) + 1; }
__attribute__((noipa, cold)) void rarely(void) { sink = 0; }

// Its first instruction is a jump to another function, which has other callers.
__attribute__((noipa)) int by_tail_call(int slow) { return nap(slow); }

// It jumps through a table with the stack as it was at the entry, and has not ended there.
__attribute__((noipa)) int by_switch(int choice, int slow) {
    switch (choice) {
    case 0: return sink + 1;
    case 1: return sink * 7;
    case 2: return nap(slow);
    case 3: return sink ^ 9;
    case 4: return sink << 3;
    case 5: return sink - 5;
    default: return 0;
    }
}

// The slow call runs in a part that the compiler moves out of the function, and also calls `nap` deeper down.
__attribute__((noipa)) int by_cold_part(int slow) {
    if (nap(0) && slow) {
        rarely();
        return nap(slow) * sink;
    }
    return sink;
}

int main(void) {
    for (int i = 0; i <= 50; i++) {
        int slow = i == 26;
        sink = by_tail_call(slow) + by_switch(i % 6, slow) + by_cold_part(slow) + nap(slow);
    }
    return 0;
}
